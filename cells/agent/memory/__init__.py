"""Threads that fade unless they are renewed, and the archive that they go to."""
