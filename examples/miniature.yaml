# Two boxes of four ranks, slow enough to be built from network namespaces on one machine.
name: miniature
box:
  nodes:
    - {id: gpu0..3, kind: gpu}
    - {id: switch, kind: switch}
  links:
    - {between: [gpu0..3, switch], bandwidth: 10 MB/s}
  nics:
    - {at: gpu0..3, bandwidth: 1 MB/s}
boxes: 2
# A frame of 9,014 bytes carries 8,948 of TCP's payload.
simulation: {box_efficiency: 99.3%, network_efficiency: 99.3%}
