"""An archive that proves the records of one trial or version on a machine with no store."""
