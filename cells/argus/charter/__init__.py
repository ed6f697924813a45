"""The charter: the operator's goals, rules and budget for argus."""
