"""Find the cause of each failure by experiment.

`command` finds the cells of a `folder`, and makes their `requests` again. An `inquiry` divides the
budget among them, and tells what was found.

`failures` reads what a cell's journal says of each. `investigation` takes them through the
experiments in turn, and each of those runs trials in a `lab`.
"""
