"""This checkout against an earlier commit, side by side: python benchmarks/release.py --commit a5c2af0"""

import io
import shlex
import shutil
import subprocess
import sys
import tarfile
from functools import cache
from statistics import mean, median

import numpy as np
import torch
from measure import ENVIRONMENT, FASHION, ROOT, SCRATCH, epoch_seconds, main, row, run

TIMED = {  # the overrides, and the pairs of runs for each pair of processes
    "digits MLP": (["trainer.epochs=12"], 16),
    "Fashion-MNIST MLP": ([*FASHION, "trainer.epochs=2"], 6),
    "Fashion-MNIST CNN, 20 batches": ([*FASHION, "model=cnn", "trainer.max_batches=20", "trainer.epochs=2"], 6),
}
SERVER = """
import contextlib, io, shlex, sys
sys.path.insert(0, sys.argv[1])
from plainloop.cli import main
for line in sys.stdin:
    with contextlib.redirect_stdout(io.StringIO()):
        main(["train", *shlex.split(line)])
    print("done", flush=True)
"""
COMPARED = {
    "the default run": [],
    "a CNN with augmentation and dropout": ["model=cnn", "augment=crop_flip", "model.dropout=0.3", "trainer.epochs=4"],
    "a table": ["data=table", "data.path=wine.csv", "data.target=kind", "model=mlp"],
    "accumulation, clipping, warm-up and the average": [
        "trainer.accumulate=2",
        "trainer.clip_norm=1",
        "trainer.warmup_epochs=1.5",
        "trainer.ema_decay=0.9",
        "scheduler=cosine",
    ],
}


@cache
def checkouts(commit):
    archive = subprocess.check_output(["git", "archive", commit, "src", "conf"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(SCRATCH / "earlier", filter="data")
    return {"earlier": SCRATCH / "earlier", "now": ROOT}


def train(checkout, overrides):
    folder = SCRATCH / f"run{len(list(SCRATCH.glob('run*')))}"
    return run(sys.executable, checkout / "src/train.py", *overrides, f"hydra.run.dir={folder}"), folder


def weights(arguments):
    """Whether both end in the same bits, at float32."""
    from sklearn.datasets import load_wine

    wine = load_wine()
    lines = [",".join([*wine.feature_names, "kind"])]
    lines += [",".join(map(str, [*values, kind])) for values, kind in zip(wine.data, wine.target)]
    (SCRATCH / "wine.csv").write_text("\n".join(lines))
    for name, overrides in COMPARED.items():
        folders = [
            train(path, [*overrides, "device.precision=fp32"])[1] for path in checkouts(arguments.commit).values()
        ]
        earlier, now = (torch.load(folder / "checkpoints/last.pt")["model"] for folder in folders)
        row(name, "equal" if all(earlier[key].equal(now[key]) for key in earlier | now) else "DIFFERENT")


def take_turns(commit, overrides, pairs):
    """Two processes stay alive and take turns at short runs, so that both meet the same load on the machine."""
    options = {"cwd": SCRATCH, "env": ENVIRONMENT, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    servers = {
        which: subprocess.Popen([sys.executable, "-c", SERVER, path / "src"], **options)
        for which, path in checkouts(commit).items()
    }
    times = {which: [] for which in servers}
    folder = SCRATCH / "timed"
    for turn in range(pairs):
        for which in sorted(servers, reverse=turn % 2 == 1):
            print(shlex.join([*overrides, f"hydra.run.dir={folder}"]), file=servers[which].stdin, flush=True)
            assert servers[which].stdout.readline() == "done\n"
            times[which].append(1000 * mean(epoch_seconds(folder)[1:]))
            shutil.rmtree(folder)
    for server in servers.values():
        server.communicate()
    return times


def epochs(arguments):
    """A process is a few percent faster or slower throughout its life, so each of --repeats starts new ones."""
    row("", "pairs of runs", "earlier, ms", "now, ms", "now / earlier", "range over pairs of processes")
    for name, (overrides, pairs) in TIMED.items():
        repeats = [take_turns(arguments.commit, overrides, pairs) for _ in range(arguments.repeats)]
        earlier = np.array([times["earlier"] for times in repeats])
        now = np.array([times["now"] for times in repeats])
        by_process = np.median(now / earlier, axis=1)
        spread = f"{by_process.min():.2f} to {by_process.max():.2f}"
        row(name, now.size, np.median(earlier), np.median(now), np.median(now / earlier), spread)


def startup(arguments):
    """Seconds of the whole process."""
    row("", "earlier", "now")
    for name, words in {"--help": ["--help"], "a mistyped key": ["optimizer.lrr=1"], "the default run": []}.items():
        times = {which: [] for which in checkouts(arguments.commit)}
        for _ in range(arguments.repeats):
            for which, path in checkouts(arguments.commit).items():
                times[which].append(run(sys.executable, path / "src/train.py", *words, allowed=(0, 2)).seconds)
        row(name, median(times["earlier"]), median(times["now"]))


if __name__ == "__main__":
    main({part.__name__: part for part in (weights, epochs, startup)}, commit="a5c2af0", repeats=7)
