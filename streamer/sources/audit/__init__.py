"""The API server's audit events, from files and as they happen."""
