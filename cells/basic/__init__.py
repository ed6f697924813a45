"""The plain cell types that other things are made of."""
