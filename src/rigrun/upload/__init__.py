"""Send reports and logs to a folder or a bucket."""
