"""Opening a log, an export or a capture, and playing it through the engine."""
