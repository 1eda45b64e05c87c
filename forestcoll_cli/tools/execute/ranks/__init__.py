"""Starts, joins and supervises the processes of a run."""
