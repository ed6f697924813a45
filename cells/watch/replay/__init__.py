"""The whole watch on recorded files, in their own time."""
