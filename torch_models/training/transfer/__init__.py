"""Start from another run: its weights, the order of its classes, and what it already knows."""
