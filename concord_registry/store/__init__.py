"""The records database, which holds the ledger and its objects, and people's key files."""
