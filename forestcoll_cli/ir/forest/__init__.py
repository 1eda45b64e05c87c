"""The Forest, its certificate and its file."""
