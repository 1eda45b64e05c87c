"""Measures what the links of a network deliver."""
