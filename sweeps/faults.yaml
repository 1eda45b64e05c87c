# How does allgather fall as NICs die, or slow down, at random? Twenty trials for each count.
version: 1
name: Faulty NICs, on 256 H100s
topology: {box: dgx-h100, boxes: 32, fabric: rail-optimized}
variants:
  - name: dead
  - name: at half speed
    faults.speed: 50%
vary:
  faults.nics: [0, 1, 2, 4, 8, 16, 32, 64]
  seed: 1..20
