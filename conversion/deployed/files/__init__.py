"""From an old file to the graph that it holds, as it was saved."""
