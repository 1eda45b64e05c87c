"""A parser for each kind of file."""
