"""Checks of a forest file."""
