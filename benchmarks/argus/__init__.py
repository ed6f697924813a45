"""How often argus keeps a change that does nothing, and one that helps."""
