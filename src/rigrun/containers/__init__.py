"""Start, enter and remove docker and podman containers."""
