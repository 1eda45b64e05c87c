# Which shape should a slice of 64 chips have, and what are the wrap-around links worth?
version: 1
name: Shapes of 64 chips
topology:
  fabric: {bandwidth: 50 GB/s}
vary:
  collective: [allgather, alltoall]
  fabric.kind: [torus, mesh]
  fabric.shape: [[2, 32], [4, 16], [8, 8], [2, 2, 16], [2, 4, 8], [4, 4, 4]]
plot: {x: fabric.shape, lines: fabric.kind}
