"""What the report and `flopline model` cost. It needs the `dev` extra, Chromium and the Hugging Face Hub.

python benchmarks/answers.py [report] [models]
"""

import json
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from harness import REPOSITORY, run, scratch_environment
from playwright.sync_api import sync_playwright

from flopline.results import stored
from flopline.results.record import write_results

FLOPLINE = [sys.executable, "-m", "flopline"]


def report(folder, environment):
    """The committed results, again and again as other jobs."""
    real = stored.load(None, REPOSITORY).results
    copies = (replace(r, job=f"copy={index // len(real)}") for index, r in enumerate(islice(cycle(real), 20_000)))
    write_results(folder / "many/results.jsonl", copies)
    written = run([*FLOPLINE, "report", "many"], folder, environment).seconds
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        start = time.perf_counter()
        page.goto((folder / "report.html").as_uri(), wait_until="commit")
        page.wait_for_selector("body[data-ready]")
        page.screenshot()  # This waits until the charts are on the screen too.
        whole = time.perf_counter() - start
        first = page.evaluate("performance.getEntriesByName('first-contentful-paint')[0].startTime") / 1000
        start = time.perf_counter()
        page.select_option("[name=type]", "float32")
        page.screenshot()
        filtered = time.perf_counter() - start
    print(
        f"20,000 results: {written:.1f} s to write {(folder / 'report.html').stat().st_size / 1e6:.1f} MB, "
        f"{first:.2f} s to the first screen (target 2), {whole:.1f} s to the whole page, {filtered:.1f} s for a filter"
    )


def models(folder, environment):
    print(
        f"GPT-2: {run([*FLOPLINE, 'model', 'openai-community/gpt2'], folder, environment).seconds:.0f} s (target 120)"
    )
    (folder / "config.json").write_text(json.dumps({"model_type": "deepseek_v3"}))
    listed = run([*FLOPLINE, "model", "config.json", "--list"], folder, environment, watch_memory=True)
    print(
        f"{listed.stdout.splitlines()[0]}: {listed.seconds:.0f} s (target 30), "
        f"{listed.peak_bytes / 2**30:.2f} GiB (target 2)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in (report, models):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(name), scratch_environment(Path(name)))
