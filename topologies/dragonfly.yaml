# yaml-language-server: $schema=../schemas/topology.schema.json
# Eighteen Frontier nodes on a small dragonfly: nine groups of four routers.
box: frontier
boxes: 18
fabric: {kind: dragonfly, nics_per_router: 2}
