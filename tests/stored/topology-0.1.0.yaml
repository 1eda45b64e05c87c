nodes: [{id: a, kind: gpu}, {id: b, kind: gpu}, {id: c, kind: gpu}, {id: s, kind: switch}]
links: [{between: [a, s], bandwidth: 10 GB/s}, {between: [b, s], bandwidth: 10 GB/s}, {between: [c, s], bandwidth: 10 GB/s}]
