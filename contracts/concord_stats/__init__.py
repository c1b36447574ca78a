"""Numerics that the host and its plugins must compute alike.

`sums`, `scaling` and `linear` lie on the scoring path, so they do not import SciPy.
"""
