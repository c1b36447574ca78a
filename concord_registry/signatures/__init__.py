"""The signature document, and verification and scoring. Nothing here does I/O."""
