"""From checked YAML to the nodes and links of a Topology."""
