"""How fast the page answers on a large ledger, and what it costs a busy colony."""
