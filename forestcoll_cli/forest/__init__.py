"""The Forest: weighted trees with their routes, and its file."""
