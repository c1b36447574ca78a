"""Linear signatures."""
