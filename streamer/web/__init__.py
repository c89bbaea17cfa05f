"""The pages of `report`."""
