"""ctest suites. ctest lists, runs and judges each test; rigrun decides when and where."""
