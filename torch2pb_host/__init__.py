"""What training and converting need of their machine: folders, locks, environments, and the user's own code."""
