# yaml-language-server: $schema=../schemas/topology.schema.json
# 32 chips in a grid with no wrap-around, and faster links along the first axis.
fabric:
  kind: mesh
  shape: [4, 8]
  bandwidth: [100 GB/s, 50 GB/s]
  # wrap: [false, true]  # would close the second axis into rings
