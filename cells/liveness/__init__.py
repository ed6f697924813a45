"""Several machines: the bridge between them, and how each learns that another has stopped working."""
