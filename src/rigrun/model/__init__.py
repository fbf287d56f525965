"""The records that all layers share: tests, cases, problems, events and runs."""
