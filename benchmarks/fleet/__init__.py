"""What crossing to another node costs, beside bare JetStream, and what /metrics costs a turn."""
