"""From the graph as it was saved to the one that clients run."""
