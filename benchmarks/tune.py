"""`flopline tune` against a multirun, on 64 settings of the C kernel in examples/ and 4 shapes.

    python benchmarks/tune.py [--repeats N]

A choice is judged by a much longer measurement of every setting that any repeat chose or called a tie, and of the
multirun's best ones. In it they all take turns, over many rounds of fresh workers. Run nothing else meanwhile.
"""

import argparse
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

from harness import REPOSITORY, run, scratch_environment

SHAPES = ["64x64x64", "96x256x200", "32x512x512", "200x100x300"]
SIZES = "4,8,16,32,64,128,256,512"
COMMON = ["family=gemm", "device=cpu", "threads=1", "build=make", "--json"]
GRID = [f"cases=[{','.join(SHAPES)}]", "kernels=kernel.in_c", f"options.tile={SIZES}", f"options.depth={SIZES}"]
LONG_PROTOCOL = ["protocol.rounds=20", "protocol.seconds=0.2", "protocol.warmup_seconds=0"]
MULTIRUNS_BEST = 3


def flopline(folder, *arguments):
    return run([sys.executable, "-m", "flopline", *arguments, *COMMON], folder, scratch_environment(folder))


def setting(options):
    return options["tile"], options["depth"]


def slowness(folder, shape, settings):
    """Return each setting's time over the best one's. Each becomes a kernel, as kernels take turns in one run."""
    names = {f"settings.tile_{tile}_{depth}": (tile, depth) for tile, depth in settings}
    lines = [
        f"{name.partition('.')[2]} = partial(in_c, tile={tile}, depth={depth})" for name, (tile, depth) in names.items()
    ]
    (folder / "settings.py").write_text("\n".join(["from functools import partial", "from kernel import in_c", *lines]))
    results = flopline(folder, "run", f"cases={shape}", f"kernels=[{','.join(names)}]", *LONG_PROTOCOL).json
    rounds = {names[result["kernel"]]: [median(samples) for samples in result["samples"]] for result in results}
    typical = [median(of_round) for of_round in zip(*rounds.values(), strict=True)]
    levels = {one: median(x / y for x, y in zip(times, typical, strict=True)) for one, times in rounds.items()}
    return {one: level / min(levels.values()) for one, level in levels.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=20)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(REPOSITORY / "examples/c_kernel", Path(scratch, "example")))
        flopline(folder, "run", "cases=8x8x8", "kernels=kernel.in_c")  # This builds, and measures the ceilings.
        tunes = [flopline(folder, "tune", *GRID) for _ in range(repeats // 2)]
        multirun = flopline(folder, "run", *GRID, "--multirun")
        tunes += [flopline(folder, "tune", *GRID) for _ in range(repeats - len(tunes))]
        seconds = fmean(tune.seconds for tune in tunes)
        print(
            f"tune: {seconds:.1f} s; multirun: {multirun.seconds:.1f} s; {seconds / multirun.seconds:.2f} (target 0.33)"
        )
        worst = defaultdict(float)
        for index, shape in enumerate(SHAPES):
            choices = [tune.json[index] for tune in tunes]
            of_multirun = sorted((r for r in multirun.json if r["name"].endswith(shape)), key=lambda r: r["seconds"])
            contenders = {setting(options) for choice in choices for options in [choice["best"], *choice["ties"]]}
            contenders |= {setting(result["options"]) for result in of_multirun[:MULTIRUNS_BEST]}
            judged = slowness(folder, shape, sorted(contenders))
            chosen = [judged[setting(choice["best"])] for choice in choices]
            for repeat, ratio in enumerate(chosen):
                worst[repeat] = max(worst[repeat], ratio)
            multiruns_choice = judged[setting(of_multirun[0]["options"])]
            print(
                f"{shape}: within 3% of the best in {sum(ratio <= 1.03 for ratio in chosen)} of {repeats} repeats, at "
                f"worst {max(chosen) - 1:.1%}; the multirun's quickest is {multiruns_choice - 1:.1%} "
                f"off; {len(contenders)} contenders"
            )
        print(f"All four within 3% in {sum(ratio <= 1.03 for ratio in worst.values())} of {repeats} repeats")
