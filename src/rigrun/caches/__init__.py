"""The caches of Triton, Inductor and torch's extension builder: `--caches keep` and `fresh`."""
