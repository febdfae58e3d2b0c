"""Data that is drawn, not read."""
