"""The watch's sources: logs and checks.

A source that cannot be read reports BLIND; it never just goes quiet.
"""
