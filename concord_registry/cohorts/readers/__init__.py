"""The built-in file readers."""
