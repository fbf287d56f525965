"""Find the cause of each failure by experiment.

`command` is `rigrun explain`. It finds the cells of a `folder`, and makes their `requests` again.
A `cell_queue` divides the budget among the cells, and `output` writes and shows what was found.

`failures` reads what a cell's journal says of each failed test. `experiments` takes them through
`kernels`, `forks`, `processes`, `commits` and `versions`, each of which looks for some causes.
They run `trials` in a `lab`, and count the results in a `tally`.
"""
