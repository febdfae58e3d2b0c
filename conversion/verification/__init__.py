"""Prove that the saved files compute what the reference does, or find where they do not."""
