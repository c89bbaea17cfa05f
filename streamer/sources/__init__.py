"""Live watches, dumps, watch captures and API audit logs, turned into records."""
