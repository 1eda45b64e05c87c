# yaml-language-server: $schema=../schemas/topology.schema.json
# 128 H100s on eight rails with no spine. NIC i of every box is on switch i,
# so data changes rail only inside a box.
box: dgx-h100
boxes: 16
fabric: {kind: rail-only}
