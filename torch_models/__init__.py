"""Recipes, networks, data readers, training and evaluation."""
