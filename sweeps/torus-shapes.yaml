# Which shape should a slice of 256 chips have, and what are the wrap-around links worth?
version: 1
name: Shapes of 256 chips
topology:
  fabric: {bandwidth: 50 GB/s}
vary:
  collective: [allgather, alltoall]
  fabric.kind: [torus, mesh]
  fabric.shape: [[4, 64], [8, 32], [16, 16], [2, 4, 32], [4, 4, 16], [4, 8, 8]]
plot: {x: fabric.shape, lines: fabric.kind}
