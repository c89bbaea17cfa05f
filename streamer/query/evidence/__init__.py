"""Everything that happened in one pool in a period, and the verdict that follows from it."""
