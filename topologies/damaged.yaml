# yaml-language-server: $schema=../schemas/topology.schema.json
# Eight H100 machines as a job may find them: a dead NIC, a slow one, and a host that is down.
box: dgx-h100
hosts: node[01-08]
fabric: {kind: rail-optimized}
dead: [node03/nic2, node08]
slow: node05/nic7=50%
