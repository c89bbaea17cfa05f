"""Putting questions to the rules: what each is asked about, and what it may look at."""
