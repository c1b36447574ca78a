"""Locked scoring: verify the version, score, and record before any result leaves."""
