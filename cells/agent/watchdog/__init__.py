"""The watchdog (cell type `stop-gap`): wakes an agent that has stopped, and alerts if it does not answer."""
