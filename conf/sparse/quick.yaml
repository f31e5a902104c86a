# ResNet-50 layers at all six sparsities, sized for two CPU cores.
sets:
  layers:  # at their real widths: 3136, 196 and 49
    layers: [bottleneck_1_block_group1_1_1, bottleneck_3_block_group3_1_1, bottleneck_1_block_group4_1_1]
    ops: spmm
  pair:  # 256x1024 and 1024x256
    layers: [bottleneck_1_block_group3_1_1, bottleneck_3_block_group3_1_1]
    hidden_size: 1024
    ops: [spmv, spgemm]
  training:  # 64x256 and 256x64
    layers: [bottleneck_1_block_group1_1_1, bottleneck_3_block_group1_1_1]
    hidden_size: 256
    backward: true
  two_four:  # 2048x512, for sparse tensor cores
    device: cuda
    layers: bottleneck_3_block_group4_1_1
    two_four: true
    dtype: float16
    n: 4096
