"""Find the files below a path, in folders or in archives."""
