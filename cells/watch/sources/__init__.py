"""The senses. One that cannot look says BLIND; it is never merely quiet."""
