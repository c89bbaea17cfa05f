"""The cluster as it is now: its objects, the indexes over them, and which verdicts have read what."""
