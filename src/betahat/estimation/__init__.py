"""From sufficient statistics to estimates."""
