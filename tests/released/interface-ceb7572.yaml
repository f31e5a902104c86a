# What commit ceb7572 offered, as its own code listed it. Entries are never changed or removed.
flags:
  run: [--job, --json, --label, --list, --multirun, --overwrite, --retry, -m]
  compare: [--all, --json, --markdown, --strict, --threshold]
  ab: [--all, --base-env, --base-kernel, --base-python, --base-rev, --json, --markdown, --max-pairs, --multirun, --new-env,
    --new-kernel, --new-python, --new-rev, --samples, --strict, --threshold, -m]
  report: [--csv, --out]
  cliffs: [--json]
  model: [--batch, --dtype, --json, --list, --no-advice, --overwrite, --phase, --seq, --tp]
  init: []
  status: [--json]
  retry: []
  merge: [--metrics, --out, --overwrite]
  chain: [--add_bias, --batch_size, --json, --loop_count, --matrix_dim, --neuron_cc_flags, --num_timed_iterations, --num_verification_iterations,
    --num_warmup_iterations, --overwrite, --skip_compilation, --skip_verification, --verbose, -b, -i, -l, -n, -v, -w]
  dlmc: [--backward-test, --backward_test, --dataset, --hidden-size, --hidden_size, --json, --operation, --overwrite,
    --path, --timer-min-run-time, --timer_min_run_time, --with-cuda, --with_cuda]
kernels:
  gemm: [torch, numpy]
  sparse: [dense, torch_coo, torch_csr, scipy, tiled, semi_structured]
  chain: [eager, traced]
  fp8: [double_row, scaled_rowwise, scaled_tensorwise, nki, nki_simulated, unquantized]
  mhc: [torch, compiled, fused, tileops]
result: [format, machine, device, threads, family, name, kernel, status, reason, seconds, flops, bytes, error, worst_error,
  labels, case, sweep, details, info, options, latency, interval, drifting, roofline, measured_at, versions, protocol,
  job, source, origin, yardsticks, samples]
verdict: [machine, family, case, kernel, verdict, ratio, low, high, name, threads, labels, job, base_seconds, new_seconds,
  reason, settle, details]
