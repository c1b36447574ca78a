"""ENDORSE."""
