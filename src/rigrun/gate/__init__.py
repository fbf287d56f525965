"""Judge runs: known failures, baselines, shards, and the verdict."""
