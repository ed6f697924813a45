"""How often argus decides rightly, and how soon it finds a good setting."""
