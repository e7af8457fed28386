"""Training every combination of a grid, each in a process and a run folder of its own."""
