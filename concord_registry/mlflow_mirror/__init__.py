"""The copy of each version in MLflow, where people browse and load them."""
