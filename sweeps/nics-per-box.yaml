# How many NICs does a box need before NVLink, and not the network, is what limits it?
version: 1
name: NICs per box, on 128 H100s
topology: {box: dgx-h100, boxes: 16}
vary:
  collective: [allgather, alltoall]
  nic_bandwidth: [200 Gb/s, 400 Gb/s, 800 Gb/s]
  nic_count: [1, 2, 4, 8]
plot: {x: nic_count, lines: nic_bandwidth}
