"""Detects stale memory: files whose content has not changed, whatever their mtime says."""
