"""The scenario file: its schema, and how it is loaded and overridden."""
