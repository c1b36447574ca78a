"""Turns the tables that `readers` parse into cohorts. Start with `expression.py` and `load.py`."""
