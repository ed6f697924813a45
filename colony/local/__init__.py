"""The Unix socket through which commands reach a running colony. Only the file's owner can open it."""
