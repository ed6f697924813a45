"""General-purpose cell types: llm, relay, script, store and timer."""
