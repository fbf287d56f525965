"""gtest suites. Each binary lists its tests, and runs them in batches."""
