"""How is each cluster doing right now, and what is open there?"""
