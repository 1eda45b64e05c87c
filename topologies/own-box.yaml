# yaml-language-server: $schema=../schemas/topology.schema.json
# Four copies of a box described in place: four GPUs in a full mesh, with a NIC each.
box:
  nodes:
    - {id: gpu0..3, kind: gpu, multiprocessors: 108}
  links:
    - {between: [gpu0, gpu1..3], bandwidth: 100 GB/s}
    - {between: [gpu1, gpu2..3], bandwidth: 100 GB/s}
    - {between: [gpu2, gpu3], bandwidth: 100 GB/s}
  nics:
    - {at: gpu0..3, bandwidth: 200 Gb/s}
boxes: 4
