"""Decide which worker runs which test, and when. Nothing here starts a process."""
