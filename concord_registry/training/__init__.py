"""From a study file to a signature, and from one signature to the next.

Start with workflows.py. Training reads the study (study.py) and its cohorts (roles.py,
preprocess.py), fits the method (fit.py), freezes the reference (reference.py) and registers the
draft (register.py).
"""
