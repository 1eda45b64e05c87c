# How far can a fat tree's spines be thinned before rails alone, with no spines, would do better?
version: 1
name: Oversubscribed fat tree against rail-only, on 256 H100s
topology: {box: dgx-h100, boxes: 32}
variants:
  - name: fat-tree
    fabric: {kind: fat-tree, boxes_per_leaf: 4, oversubscription: [1, 2, 4, 8, 16, 32]}
  - name: rail-only
    fabric: {kind: rail-only}
vary:
  collective: [allgather, allreduce, alltoall]
