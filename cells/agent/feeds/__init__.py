"""News from outside, and the filter that keeps it from flooding a mind."""
