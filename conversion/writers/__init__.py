"""One file for each format that clients load, and the report."""
