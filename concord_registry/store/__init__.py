"""The records database with its ledger, the MLflow catalogue, and people's keys."""
