"""From a suite and its flags to a cell, and to the tests that the cell is to run."""
