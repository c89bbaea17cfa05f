"""How did this violation or this object come to be as it is?"""
