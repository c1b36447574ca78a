"""From a study file to a signature, and from one signature to the next."""
