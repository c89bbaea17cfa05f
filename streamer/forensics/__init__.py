"""Looking back, and ahead: replay, explain, report, export, coverage and whatif."""
