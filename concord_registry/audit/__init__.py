"""Reading the records, and proving them."""
