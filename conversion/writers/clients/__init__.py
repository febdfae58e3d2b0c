"""The clients that a report offers. Whatever came from a user or a graph is written with `repr`, so it stays text."""
