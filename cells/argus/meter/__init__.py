"""The meter, which measures each goal's metric from the ledger. It uses no model."""
