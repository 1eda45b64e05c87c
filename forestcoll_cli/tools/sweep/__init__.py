"""Sweeps: many what-if cases from one file, each run in isolation and stored as it ends."""
