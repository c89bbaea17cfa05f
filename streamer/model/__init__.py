"""Immutable types: trimmed cluster objects, log records, violations."""
