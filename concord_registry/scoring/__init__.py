"""Scores patients with locked versions. No result is returned before it is recorded."""
