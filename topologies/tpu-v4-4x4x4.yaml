# yaml-language-server: $schema=../schemas/topology.schema.json
# One TPU v4 cube: 64 chips with six links each, wrapped on every axis.
fabric:
  kind: torus
  shape: [4, 4, 4]
  bandwidth: 50 GB/s  # of each link, in each direction
