"""Topology files from the files that a cluster already has."""
