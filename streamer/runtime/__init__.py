"""The three long-running roles, their configuration, health and metrics."""
