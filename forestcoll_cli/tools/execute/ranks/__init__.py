"""Starts, joins and watches the processes of a run."""
