"""The three long-running roles, their supervisor, health, metrics and `doctor`."""
