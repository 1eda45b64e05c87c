# How does throughput fall as NICs die at random? Twenty trials for each count.
version: 1
name: Dead NICs, on 256 H100s
topology: {box: dgx-h100, boxes: 32}
vary:
  fabric: [switch, rail-only]
  faults.nics: [0, 1, 2, 4, 8, 16, 32, 64]
  seed: 1..20
