"""The whole pipeline: from a Topology and a request to a verified file."""
