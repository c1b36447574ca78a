"""Files in, Cohort out."""
