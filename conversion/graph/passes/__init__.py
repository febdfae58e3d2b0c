"""Passes make a graph legal and fast for a target. driver.py says how to write one, and ../targets.py lists them."""
