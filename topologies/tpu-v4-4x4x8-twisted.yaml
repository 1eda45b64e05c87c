# yaml-language-server: $schema=../schemas/topology.schema.json
# Two TPU v4 cubes, which the optical switches join as a twisted torus.
fabric: {kind: tpu-v4, shape: [4, 4, 8], twisted: true}
