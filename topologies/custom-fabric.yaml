# yaml-language-server: $schema=../schemas/topology.schema.json
# Two racks under one spine, cable by cable. Host n4 has only its first three NICs.
box: perlmutter
hosts: n[1-4]
fabric:
  kind: custom
  switches: [leaf0..1, spine]
  links:
    - {between: [leaf0..1, spine], bandwidth: 200 Gb/s, count: 4}
  attach:
    - {hosts: "n[1-2]", to: leaf0}
    - {hosts: n3, to: leaf1}
    - {hosts: n4, nic: 0, to: leaf1}
    - {hosts: n4, nic: 1, to: leaf1}
    - {hosts: n4, nic: 2, to: leaf1}
