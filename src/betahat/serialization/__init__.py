"""The versioned record of a model, and its JSON file."""
