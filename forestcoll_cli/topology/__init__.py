"""From a YAML description to a Topology."""
