topology: topology-0.2.0.yaml
target: forest
schedules: true
variants:
  - {name: whole, collective: [allgather, alltoall]}
  - {name: cut off, dead: [[box0/mlx5_0, box0/mlx5_1]]}
  - {name: no boxes, boxes: 0}
