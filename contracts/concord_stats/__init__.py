"""Numerical code that the host and its plugins must compute in the same way.

Arrays are samples by features unless a function says otherwise. `sums`, `scaling` and `linear` are
imported when a patient is scored, so they must not import SciPy.
"""
