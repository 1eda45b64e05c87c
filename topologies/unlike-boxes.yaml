# yaml-language-server: $schema=../schemas/topology.schema.json
# Two generations of machine on one switch.
boxes:
  - {box: dgx-h100, hosts: "new[1-2]"}
  - {box: dgx-a100, hosts: "old[1-2]", nic_count: 4}
