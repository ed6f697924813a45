"""colony.db: its schema, the group commit, and the queries."""
