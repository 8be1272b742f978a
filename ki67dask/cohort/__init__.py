"""Many slides through one command: their inputs, the plan, the loop and the store of results."""
