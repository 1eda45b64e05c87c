"""Step 1, the optimality search: the best throughput, and the cut that sets it."""
