"""One run against the peers, through plainloop's command line with its defaults. Contenders take turns."""

import sys
from collections import defaultdict
from statistics import mean, median

from measure import FASHION, ROOT, SCRATCH, epoch_seconds, main, peer, plainloop, result, row, run, train

SLOW = ("textbook", "lightning", "ignite")


def contest(model, epochs, arguments):
    samples = defaultdict(list)
    for turn in range(arguments.repeats):
        measured, folder = train(*FASHION, f"model={model}", f"trainer.epochs={epochs}")
        accuracy = result(folder)["metrics"]["test/accuracy"]
        samples["plainloop"].append((mean(epoch_seconds(folder)), measured.seconds, measured.memory_mb, accuracy))
        for name in ("tuned", *SLOW * (turn < arguments.slow_repeats)):
            measured, (line,) = peer(name, "--model", model, "--epochs", epochs)
            samples[name].append((line["epoch_seconds"], measured.seconds, measured.memory_mb, line["accuracy"]))
    medians = {name: [*map(median, zip(*values))] for name, values in samples.items()}
    print(f"plainloop's precision: {result(folder)['provenance']['precision']}")
    row("", "epoch, s", "ratio", "whole process, s", "ratio", "peak MB", "test accuracy")
    for name, (epoch, whole, memory, accuracy) in medians.items():
        row(name, epoch, epoch / medians["plainloop"][0], whole, whole / medians["plainloop"][1], memory, accuracy)
    return medians


def mlp(arguments):
    """784-256-128-10, 10 epochs. Also draws docs/speed.png."""
    seconds = dict(
        sorted(((name, v[0]) for name, v in contest("mlp", 10, arguments).items()), key=lambda item: -item[1])
    )
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.3), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        list(seconds), list(seconds.values()), color=["C1" if n == "plainloop" else "0.7" for n in seconds]
    )
    axes.bar_label(bars, fmt=" %.2f s")
    axes.set(xlabel="Seconds per epoch: an MLP on Fashion-MNIST, on the CPU", xlim=(0, 1.12 * max(seconds.values())))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/speed.png", dpi=110)


def cnn(arguments):
    """Two blocks (32, 64), then 128 and 10; one epoch."""
    contest("cnn", 1, arguments)


def checkpoints(arguments):
    """The share of an MNIST MLP epoch that goes to collecting and writing last.pt and best.pt."""
    program = """
import time
from plainloop import cli
from plainloop.runs.recorder import Recorder
save, spent = Recorder._save, []
def timed(*arguments):
    start = time.perf_counter(); save(*arguments); spent.append(time.perf_counter() - start)
Recorder._save = timed
cli.main(["train", "data=mnist", "trainer.epochs=10", "hydra.run.dir=checkpoints"])
print(sum(spent))
"""
    spent, total = (
        float(run(sys.executable, "-c", program).output.split()[-1]),
        sum(epoch_seconds(SCRATCH / "checkpoints")),
    )
    row("ms per epoch", 100 * spent, "share, %", 100 * spent / total)


def startup(arguments):
    """Seconds until an answer, against `import torch`."""
    commands = {
        "import torch": lambda: run(sys.executable, "-c", "import torch"),
        "--help": lambda: plainloop("train", "--help"),
        "a mistyped option": lambda: plainloop("train", "model=mpl", allowed=(2,)),
    }
    for name, command in commands.items():
        row(name, median(command().seconds for _ in range(arguments.repeats)))


def ranks(arguments):
    """Epoch seconds of one process against two gloo ranks, on the same cores."""
    for model, limit in {"mlp": "null", "cnn": 60}.items():
        options = [*FASHION, f"model={model}", "trainer.epochs=3", f"trainer.max_batches={limit}"]
        alone = [median(epoch_seconds(train(*options, f"device.threads={threads}")[1])) for threads in (1, 2)]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", ROOT / "src/train.py"]
        run(*torchrun, *options, f"hydra.run.dir=ranks-{model}")
        row(
            model,
            "1 thread",
            alone[0],
            "2 threads",
            alone[1],
            "2 ranks",
            median(epoch_seconds(SCRATCH / f"ranks-{model}")),
        )


if __name__ == "__main__":
    main({part.__name__: part for part in (mlp, cnn, checkpoints, startup, ranks)}, repeats=3, slow_repeats=3)
