"""One module for each command: its steps in order."""
