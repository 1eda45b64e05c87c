"""Times the whole command on generated clusters. `make bench` runs it."""
