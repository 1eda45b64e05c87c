# Imported from node.txt (nvidia-smi topo -m).
# Bandwidths are nominal, in each direction. None was measured.
#
# Assumed:
# - Ranks follow nvidia-smi's numbers, as with CUDA_DEVICE_ORDER=PCI_BUS_ID.
# - Every NIC is on one non-blocking switch; no fabric file says otherwise.
# - Each NVLink of the a100 is 25 GB/s.
# - Each NIC is 25 GB/s, as --nic says.
# - PCIe links of unknown speed are generation 4 x16, 31.5 GB/s (--pcie).
# - PCIe carries nothing between GPUs, which have faster links.
box:
  nodes:
    - {id: gpu0..1, kind: gpu, multiprocessors: 108}  # a100
  links:
    - {between: [gpu0, gpu1], bandwidth: 25 GB/s, count: 12}  # NVLinks
  nics:
    - {at: gpu0..1, bandwidth: 25 GB/s, name: mlx5_0..1}
boxes: 2
fabric: switch
