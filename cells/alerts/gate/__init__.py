"""The gate: groups flags into incidents, and decides which alerts reach the operator and when."""
