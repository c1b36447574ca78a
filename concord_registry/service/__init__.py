"""The HTTP API and the web console: thin shells over Registry."""
