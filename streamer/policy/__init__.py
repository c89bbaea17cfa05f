"""What the user wants: dedicated masters, pools and their guards, required agents, and exceptions."""
