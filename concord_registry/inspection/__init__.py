"""Describes versions and expression files. Nothing here scores a patient or writes a record."""
