"""How often argus decides correctly, and how soon it finds a good setting."""
