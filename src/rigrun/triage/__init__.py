"""Work with finished runs: compare two, and keep the file of known failures up to date."""
