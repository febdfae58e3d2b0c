"""Cut the graph that clients run into its front, network and back."""
