"""Run a cell in the foreground, on the user's terminal, for `rigrun debug`."""
