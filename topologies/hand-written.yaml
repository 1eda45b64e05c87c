# yaml-language-server: $schema=../schemas/topology.schema.json
# Two unlike boxes, spelled out. GPUs are ranked in file order, and a0..3 is a0, a1, a2, a3.
nodes:
  - {id: a0..3, kind: gpu, box: a}
  - {id: nvswitch, kind: switch, box: a, multicast: true}
  - {id: b0..3, kind: gpu, box: b}
  - {id: ib, kind: switch}  # in no box: part of the fabric
links:
  # A range and one id: a link for each.
  - {between: [a0..3, nvswitch], bandwidth: 450 GB/s}
  # Two ranges pair up in order: b0-b1, b1-b2, b2-b3. The next line closes the ring.
  - {between: [b0..2, b1..3], bandwidth: 100 GB/s}
  - {between: [b3, b0], bandwidth: 100 GB/s}
  - {between: [a0..3, ib], bandwidth: 400 Gb/s, latency: 2 us}
  - {between: [b0..3, ib], bandwidth: 200 Gb/s, latency: 2 us}
