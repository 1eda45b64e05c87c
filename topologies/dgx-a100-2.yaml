# yaml-language-server: $schema=../schemas/topology.schema.json
# Two DGX A100s: 16 GPUs, with every NIC on one InfiniBand switch.
box: dgx-a100
boxes: 2
# nic_bandwidth: 100 Gb/s  # for machines with the slower NICs; the preset has 200 Gb/s
