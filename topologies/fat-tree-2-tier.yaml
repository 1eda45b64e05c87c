# yaml-language-server: $schema=../schemas/topology.schema.json
# 128 A100s under four leaf switches, whose uplinks carry half of what their NICs can.
box: dgx-a100
boxes: 16
fabric:
  kind: fat-tree
  boxes_per_leaf: 4
  oversubscription: "2:1"  # leave out for a non-blocking fabric
