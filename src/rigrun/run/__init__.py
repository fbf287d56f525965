"""Run one cell, or several in one flow, on this machine or on a cluster."""
