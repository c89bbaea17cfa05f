"""Why each pod went. It takes both the state and the history to tell."""
