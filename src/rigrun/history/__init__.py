"""History that machines share: a folder or a bucket with one record for each run of a cell."""
