"""The keys of the `[slurm]` table."""

from rigrun.config.values import Duration, Positive, Record


class Slurm(Record, frozen=True):
    """What `--slurm` asks the cluster for."""

    shards: Positive = 1
    partition: str | None = None
    time: Duration | None = None
    queue_timeout: Duration | None = None
    """How long a shard may wait for its turn."""
    cpus: Positive | None = None
    gpus: Positive | None = None
    """On each node. The default is what the widest suite needs."""
    gres: str = "gpu"
    options: tuple[str, ...] = ()
    """Further arguments for sbatch."""
