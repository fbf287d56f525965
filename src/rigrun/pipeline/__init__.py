"""A pipeline's rules, stages and steps, and its run: from set-up to upload and teardown."""
