"""Find the cause of each failure by experiment.

`failures` reads what a cell's journal says of each. `investigation` takes them through the
experiments in turn, and each of those runs trials in a `lab`.
"""
