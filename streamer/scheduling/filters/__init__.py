"""One module for each of the scheduler's filters. `scheduling/fit.py` says which of them each question asks."""
