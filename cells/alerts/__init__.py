"""Alerting: the gate, its sinks, and the messages, outbox and redaction that they share."""
