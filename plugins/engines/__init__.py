"""One file for each engine. Read them in order of year."""
