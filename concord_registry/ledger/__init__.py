"""The ledger: its entries, the rules for signed ones, and the state that follows from them."""
