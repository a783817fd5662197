"""A model's predictions as one SQL query. `prediction.export_query` is the entry point."""
