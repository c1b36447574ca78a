"""MiPP."""
