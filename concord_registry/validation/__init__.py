"""Scores and outcomes in; leakage checks, statistics and a report out."""
