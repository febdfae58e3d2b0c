"""One model with several signatures. Each is converted and proved alone, and again once they are joined."""
