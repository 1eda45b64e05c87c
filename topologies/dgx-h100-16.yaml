# yaml-language-server: $schema=../schemas/topology.schema.json
# Sixteen DGX H100s: 128 GPUs, with every NIC on one non-blocking switch.
box: dgx-h100
boxes: 16
