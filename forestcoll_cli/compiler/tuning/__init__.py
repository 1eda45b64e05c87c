"""Chooses how to write a schedule for given sizes, by simulating the files."""
