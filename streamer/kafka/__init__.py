"""Connecting to Kafka, which the log and the Kafka sink both do."""
