"""The cost of a message to another node, compared with bare JetStream, and the cost of scraping /metrics."""
