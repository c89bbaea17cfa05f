"""Streamer audits where pods may run in a Kubernetes or OpenShift cluster."""

__version__ = "0.4.0"
