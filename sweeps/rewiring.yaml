# When should an optical ring rewire during an all-to-all? The page has a map for each pattern.
version: 1
kind: reconfigure
name: Rewiring a one-way ring of 64 GPUs for an all-to-all
gpus: 64
collective: alltoall
bandwidth: 800 Gb/s
vary:
  pattern: [bruck, direct]
  size: [4KiB, 64KiB, 1MiB, 16MiB, 256MiB]
  delay: 100ns..10ms
