"""Combinations of locked signatures."""
