"""From a Forest to a Schedule of chunk transfers."""
