seconds: 1.0
rounds: 5
warmup_seconds: 1.0
timeout: 1800
