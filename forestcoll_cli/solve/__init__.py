"""From a Topology to a Forest: optimality search, switch removal and tree packing."""
