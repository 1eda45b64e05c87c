# yaml-language-server: $schema=../schemas/topology.schema.json
# 1,024 H100s in four pods. Each pod is non-blocking, and a quarter of its traffic can leave it.
box: dgx-h100
boxes: 128
fabric:
  kind: fat-tree
  tiers: 3
  boxes_per_leaf: 4
  boxes_per_pod: 32
  oversubscription: [1, 4]  # at the leaves, at the spines
