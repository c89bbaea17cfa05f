"""A policy as ValidatingAdmissionPolicies, with which the API server itself refuses what would break it."""
