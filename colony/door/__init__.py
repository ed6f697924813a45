"""The one place where a colony changes shape: a pure planner, and the commit around it."""
