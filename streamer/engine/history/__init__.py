"""What only the log can tell: which change made what, and who made that change."""
