"""Assembles a Program into bytecode, and runs that in time."""
