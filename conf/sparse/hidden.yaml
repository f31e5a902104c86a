# The pairs of one hidden size, as in `full`, but in float32 and from any source.
hidden_size: 2048
