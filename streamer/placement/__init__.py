"""Kubernetes' own placement semantics, as pure functions that also say why."""
