"""Checks of a runtime file that need no execution."""
