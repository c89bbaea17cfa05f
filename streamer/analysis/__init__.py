"""Questions about one state of a cluster: check, coverage and whatif."""
