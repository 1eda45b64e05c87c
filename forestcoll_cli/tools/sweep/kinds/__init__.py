"""What one case can be."""
