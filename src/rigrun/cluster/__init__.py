"""Batch systems that run a command as an array of jobs."""
