"""Messages between colonies, over NATS JetStream."""
