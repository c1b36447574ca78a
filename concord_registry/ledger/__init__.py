"""The ledger: its entries, their rules, and the state that follows from them. It does no I/O."""
