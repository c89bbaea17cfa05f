"""Getting records to the sinks: routing, silences, cursors, retries and digests."""
