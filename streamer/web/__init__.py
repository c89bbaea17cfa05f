"""The console, its API, and the page of `report`."""
