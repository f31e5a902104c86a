"""The report, in a real browser with the network off."""

import csv
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from support import need, result, roofline
from test_pruning import layer

from flopline.results.record import write_results

EVIL = "=1+1</script><img src=x onerror=\"document.title='owned'\">{{7*7}}"


def gemm(n, seconds, **fields):
    case = {"dtype": "float32", "m": 64, "k": 64, "n": n}
    usual = {
        "name": f"n{n}",
        "case": case,
        "seconds": seconds,
        "roofline": roofline(0.5),
        "interval": [seconds * 0.99, seconds * 1.01],
    }
    return result(**{**usual, **fields})


def sample():
    sweep = [
        gemm(n, 1e-3 if n < 2000 else 2e-3, kernel=EVIL, sweep={"name": EVIL, "x": n}) for n in range(64, 4096, 64)
    ]
    pruned = [layer(EVIL, 8, s, *timed) for s in (0.5, 0.9) for timed in (("dense", 1), ("tiled", 3 - 3 * s))]
    lost = {"double_row": 0.038, "unquantized": 0.0017}
    fp8 = [
        result(family="fp8", kernel=k, labels=["emulated"], details={"quantization_error": e}) for k, e in lost.items()
    ]
    return [
        *sweep,
        *(replace(one, machine="other", seconds=one.seconds * 2, interval=None, sweep=None) for one in sweep[:2]),
        *(replace(one, labels=["generated"]) for one in pruned),
        *fp8,
        replace(gemm(7, 1), status="wrong", reason=EVIL, seconds=None, interval=None),
    ]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    need(program, "Chromium is not on the path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    context, trouble = browser.new_context(offline=True), []

    def go(file):
        page = context.new_page()
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "blob:", "data:")) or trouble.append(request.url),
        )
        page.goto(Path(file).absolute().as_uri())
        page.wait_for_selector("body[data-ready]", timeout=90_000)
        return page

    yield go
    context.close()
    assert not trouble


def test_findings_charts_and_marks(flopline, visit):
    write_results(Path("r/results.jsonl"), sample())
    assert flopline("report", "r", "--out", "r.html").status == 0
    page = visit("r.html")
    findings = page.inner_text("#findings")
    for words in ("1.00 GFLOP/s", "50% of the measured ceiling", "falls by 50%", "n = 1984 to 2048", "unexplained"):
        assert words in findings
    for words in ("tiled from 90%", "generated", "errs by 3.80%, against 0.17%", "it is emulated", f"wrong: {EVIL}"):
        assert words in findings
    for section in ("roofline", "sweeps", "pruning", "fp8", "machines"):
        assert page.locator(f"#{section} .chart .mark-symbol.role-mark path").count() > 0, section
    assert "generated" in page.inner_text("#pruning figcaption") and "emulated" in page.inner_text("#fp8 figcaption")
    assert "GFLOP/s" in page.text_content("#sweeps svg")
    page.locator("#sweeps .mark-symbol.role-mark path").first.hover(force=True)
    tip = page.wait_for_selector("#vg-tooltip-element.visible").inner_text()
    assert EVIL in tip and "interval" in tip
    assert page.title() == "Flopline report" and page.locator("img").count() == 0


def test_the_table_sorts_filters_and_exports_text(flopline, visit):
    write_results(Path("r/results.jsonl"), sample())
    flopline("report", "r", "--out", "r.html", "--csv", "all.csv")
    page = visit("r.html")
    for _ in range(2):
        page.click("#table th:has-text('time')")
    assert "dense" in page.inner_text("#table tbody tr:nth-child(2)") and "1,500,000" in page.inner_text(
        "#table tbody tr"
    )
    page.fill("#filter", "OTHER n64")
    assert page.locator("#table tbody tr").count() == 1 and EVIL in page.inner_text("#table tbody")
    with page.expect_download() as download:
        page.click("#export")
    for file, count in ((download.value.path(), 1), ("all.csv", len(sample()))):
        rows = list(csv.DictReader(Path(file).read_text(encoding="utf-8-sig").splitlines()))
        assert len(rows) == count and rows[0]["kernel"] == f"'{EVIL}"


def test_history_over_commits(flopline, visit):
    flopline("init", ".")
    for number, seconds in enumerate([1e-3, 2e-3, 4e-3]):
        write_results(
            Path("r/results.jsonl"), [gemm(8, seconds, samples=[[seconds]], measured_at=f"2026-01-0{number + 1}")]
        )
        assert flopline("merge", "r", "--metrics").status == 0
        for command in [["add", "metrics"], ["commit", "-qm", EVIL]] * (number < 2):
            subprocess.run(["git", *command], check=True)
    flopline("report")
    points = visit("report.html").locator("#history .mark-symbol.role-mark path")
    labels = [points.nth(index).get_attribute("aria-label") for index in range(points.count())]
    assert len(labels) == 3 and "workspace" in labels[2] and "score: 0.25" in labels[2]


def test_many_results_and_only_failures(flopline, visit):
    write_results(Path("many/results.jsonl"), (gemm(n, 1e-3, kernel=f"k{n % 4}") for n in range(1, 20_001)))
    write_results(Path("none/results.jsonl"), sample()[-1:])
    for name, count in (("many", 20000), ("none", 1)):
        assert flopline("report", name, "--out", f"{name}.html").status == 0
        assert visit(f"{name}.html").inner_text("#position").endswith(f"of {count}")
    flopline("report", "absent").refused("absent")
    flopline("report", "none", "--out", "none/results.jsonl").refused("file of results")
