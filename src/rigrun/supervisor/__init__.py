"""Run one cell: lease its devices, check them, and keep its workers going."""
