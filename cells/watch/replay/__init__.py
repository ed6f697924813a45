"""Replaying recorded files through the whole watch, on a clock that follows their timestamps."""
