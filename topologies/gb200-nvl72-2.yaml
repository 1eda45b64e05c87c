# yaml-language-server: $schema=../schemas/topology.schema.json
# Two NVL72 racks: 144 GPUs in two NVLink domains, on four rails.
box: gb200-nvl72
boxes: 2
fabric: {kind: rail-only}
