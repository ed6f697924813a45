"""All changes to a colony's graph: a planner with no side effects, and the commit of its plans."""
