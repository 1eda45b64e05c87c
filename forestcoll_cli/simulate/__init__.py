"""Predicts the time of a Program on a Topology, by running it in simulated time."""
