"""Measured logs beside predictions, and the model fitted to them."""
