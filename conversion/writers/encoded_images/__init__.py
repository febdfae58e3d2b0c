"""A SavedModel that takes JPEG and PNG files and gives labels. Its graph does what `Preprocessing` does."""
