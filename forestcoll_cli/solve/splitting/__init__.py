"""Step 2, switch removal: from paths through switches to arcs between GPUs."""
