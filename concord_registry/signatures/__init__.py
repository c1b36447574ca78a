"""The signature document, and verification and scoring. Nothing here does I/O.

Start with document.py for what is frozen, and path.py for how it gives a result.
"""
