# yaml-language-server: $schema=../schemas/topology.schema.json
# Two boxes of eight AMD MI250s: 32 GPUs (dies), with every NIC on one switch.
box: mi250
boxes: 2
