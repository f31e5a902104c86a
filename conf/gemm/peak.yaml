# Searches for the shape on which the device reaches its highest rate: these first, then the best one's neighbours.
search: 4
sweeps:
  square: {device: cpu, m: x, k: x, n: x, values: [384, 768, 1152]}
  wide: {device: cpu, m: 2x, k: x, n: 2x, values: [192, 384, 768]}
  card_square: {device: cuda, m: x, k: x, n: x, values: [2048, 4096, 8192]}
  card_deep: {device: cuda, m: 2048, k: x, n: 2048, values: [4096, 13312]}
  core_square: {device: neuron, m: x, k: x, n: x, values: [2048, 4096]}
