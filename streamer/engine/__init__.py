"""Cluster state and indexes, holds, causes, checkpoints. Synchronous, with no I/O and no clock but the log's."""
