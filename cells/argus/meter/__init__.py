"""Numbers from the ledger, with no model."""
