"""Workflows that judge versions: validation on a cohort, and the comparison of two."""
