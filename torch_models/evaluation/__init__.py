"""Score a model on labelled images that it did not train on."""
