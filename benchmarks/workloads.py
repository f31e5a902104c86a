"""How well a recorded workload predicts a real pass, and how quickly a large trace is read.

python benchmarks/workloads.py [total] [trace] [--model NAME] [--seq S] [--megabytes MB]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import torch
from harness import run, scratch_environment
from torch.profiler import ProfilerActivity, profile

import flopline

FLOPLINE = [sys.executable, "-m", "flopline"]
GEMM_OPERATORS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm")
PASSES = 7
REPEATS = 3


def forward_pass(name, seq):
    # transformers would take this folder's kernels.py for the package of that name.
    sys.path.remove(str(Path(__file__).resolve().parent))
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    ids = torch.randint(model.config.vocab_size, (1, seq))
    return torch.no_grad()(lambda: model(ids))


def gemm_seconds(step):
    """Return the time that one real pass spends in GEMMs, by torch's profiler."""
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        step()
    return sum(row.cpu_time_total for row in profiler.key_averages() if row.key in GEMM_OPERATORS) / 1e6


def total(step, folder):
    """Measure the real pass and its recorded shapes in turns, so that both meet the same machine."""
    with flopline.record() as shapes:
        step()
    shapes.save(folder / "shapes.csv")
    for _ in range(REPEATS):
        real = median(gemm_seconds(step) for _ in range(PASSES))
        command = [*FLOPLINE, "model", "shapes.csv", "device=cpu", "threads=1", "--json"]
        measured = run(command, folder, scratch_environment(folder)).json["seconds"]
        print(f"real pass {1e3 * real:.1f} ms, Flopline {1e3 * measured:.1f} ms: {measured / real - 1:+.1%}")


def trace(step, folder, megabytes):
    """Repeat a real trace's events, each time shifted to a later moment, until the file has the wanted size."""
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        step()
    profiler.export_chrome_trace(str(folder / "step.json"))
    events = [event for event in json.loads((folder / "step.json").read_bytes())["traceEvents"] if event["ph"] == "X"]
    span = max(event["ts"] + event["dur"] for event in events) - min(event["ts"] for event in events) + 1
    steps = 0
    with (folder / "large.json").open("w") as file:
        file.write('{"traceEvents": [{}')
        while file.tell() < megabytes * 10**6:
            file.write("," + json.dumps([{**event, "ts": event["ts"] + steps * span} for event in events])[1:-1])
            steps += 1
        file.write("]}")
    one, large = (
        run([*FLOPLINE, "model", name, "--list", "--json"], folder, scratch_environment(folder), watch_memory=True)
        for name in ("step.json", "large.json")
    )
    if large.json != [{**row, "count": steps * row["count"]} for row in one.json]:
        sys.exit("the large trace does not give the counts of its steps")
    read = f"{large.seconds:.1f} s and {large.peak_bytes / 2**30:.2f} GiB"
    print(f"{megabytes} MB with {steps * len(events):,} events: read in {read}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["total", "trace"], help="total, trace, or by default both")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a causal language model's name or folder")
    parser.add_argument("--seq", type=int, default=256)
    parser.add_argument("--megabytes", type=int, default=500)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    step = forward_pass(arguments.model, arguments.seq)
    with tempfile.TemporaryDirectory() as folder:
        if "total" in arguments.parts:
            total(step, Path(folder))
        if "trace" in arguments.parts:
            trace(step, Path(folder), arguments.megabytes)


if __name__ == "__main__":
    main()
