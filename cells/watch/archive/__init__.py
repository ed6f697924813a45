"""Recent log lines and gauges, kept so that the council can look things up."""
