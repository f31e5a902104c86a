# What PyTorch's DLMC benchmark runs. Downloads the collection, unless dataset.source names a real copy.
needs_real: true
hidden_size: 2048
dtype: float64
backward: [false, true]
