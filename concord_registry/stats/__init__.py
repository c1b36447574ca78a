"""Statistics that only the host uses, and the plain data that holds them. There is no I/O."""
