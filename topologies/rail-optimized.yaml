# yaml-language-server: $schema=../schemas/topology.schema.json
# 256 H100s in two rows of 16 boxes. NIC i of each box in a row is on that row's leaf i,
# and spines join all the leaves.
box: dgx-h100
boxes: 32
fabric:
  kind: rail-optimized
  boxes_per_leaf: 16
