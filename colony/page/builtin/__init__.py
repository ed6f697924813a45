"""The panels, views and finders that every colony has."""
