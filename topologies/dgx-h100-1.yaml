# yaml-language-server: $schema=../schemas/topology.schema.json
# One DGX H100: 8 GPUs on an NVSwitch that can multicast. A single box has no fabric.
box: dgx-h100
