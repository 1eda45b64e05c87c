"""The runtimes: their limits, and a writer and a reader for each file format."""
