"""Tell each image's class and part, from folders, names or tables."""
