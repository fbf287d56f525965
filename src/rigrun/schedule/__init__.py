"""Decide which worker runs which test, and when. No processes and no clock."""
