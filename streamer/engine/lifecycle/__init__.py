"""What becomes of a rule's finding: a hold, then a violation, which belongs to an incident."""
