"""News feeds, and the filter that limits how many items reach a mind."""
