"""Kubernetes' own behaviour, as pure functions that also say why. It knows nothing of Streamer's policy."""
