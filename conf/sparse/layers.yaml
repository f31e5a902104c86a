# Every layer of the model, times a dense operand of its real width.
layers: "*"
ops: spmm
