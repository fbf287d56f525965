"""Batch systems that run a command as an array of jobs."""

from rigrun.cluster import slurm
from rigrun.cluster.protocol import Cluster

CLUSTER: Cluster = slurm
"""The one that `--slurm` and `nodes` use."""
