"""The web console: pages rendered on the server, from the reports' own parts."""
