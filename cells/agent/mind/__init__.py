"""A mind: drives that propose, an ego that acts, and a pass that consolidates, under one budget."""
