"""The front end: the Topology, the ways to describe one, and the routes through it."""
