"""Questions to a log: replay, the story of a violation, what is open, export."""
