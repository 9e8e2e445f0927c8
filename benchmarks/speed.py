"""plainloop against the peers, through its command line with its defaults. Contenders take turns."""

import shutil
import sys
from collections import defaultdict
from statistics import mean, median

import numpy as np
from measure import FASHION, ROOT, SCRATCH, epoch_seconds, main, peer, plainloop, result, row, run, train

SLOW = ("textbook", "lightning", "ignite")
FLOP_PER_IMAGE = {  # of the matrix products and convolutions: forward, and both gradients except the first input's
    "mlp": 2 * (2 * 784 * 256 + 3 * (256 * 128 + 128 * 10)),
    "cnn": 2 * (2 * 784 * 9 * 32 + 3 * (196 * 9 * 32 * 64 + 3136 * 128 + 128 * 10)),
}


def ours(arguments, *overrides):
    """Epoch seconds, whole seconds, peak MB, test accuracy; and the run's folder."""
    measured, folder = train(f"device={arguments.device}", *overrides)
    seconds = epoch_seconds(folder)
    if "device.compile=true" in overrides:  # compiling counts towards the whole process only
        row("first compiled epoch, s", seconds.pop(0))
    return (mean(seconds), measured.seconds, measured.memory_mb, result(folder)["metrics"]["test/accuracy"]), folder


def theirs(arguments, name, *options):
    measured, (line,) = peer(name, "--device", arguments.device, *options)
    return line["epoch_seconds"], measured.seconds, measured.memory_mb, line["accuracy"]


def table(samples):
    medians = {name: [*map(median, zip(*values))] for name, values in samples.items()}
    row("", "runs", "epoch, s", "ratio", "whole process, s", "ratio", "peak MB", "test accuracy")
    base = medians["plainloop"]
    for name, (epoch, whole, memory, accuracy) in medians.items():
        row(name, len(samples[name]), epoch, epoch / base[0], whole, whole / base[1], memory, accuracy)
    return {name: values[0] for name, values in medians.items()}


def contest(model, epochs, arguments):
    samples, options = defaultdict(list), ["--model", model, "--epochs", epochs]
    work = [*FASHION, f"model={model}", f"trainer.epochs={epochs}"]
    for turn in range(arguments.repeats):
        values, folder = ours(arguments, *work)
        samples["plainloop"].append(values)
        samples["tuned"].append(theirs(arguments, "tuned", *options))
        precision = result(folder)["provenance"]["precision"]
        if precision != "fp32":
            samples["plainloop, fp32"].append(ours(arguments, *work, "device.precision=fp32")[0])
            samples[f"tuned, {precision}"].append(theirs(arguments, "tuned", *options, "--precision", precision))
        if model == "mlp" or arguments.device == "cuda":
            samples["plainloop, compiled"].append(ours(arguments, *work, "device.compile=true")[0])
        if turn < arguments.slow_repeats:
            given = theirs(arguments, "lightning-tensors", *options, "--precision", precision)
            samples[f"lightning, tensors, {precision}"].append(given)
            for name in SLOW:
                samples[name].append(theirs(arguments, name, *options))
    seconds, rate = table(samples), matmul_rate(arguments.device, precision)
    achieved = 55_000 * FLOP_PER_IMAGE[model] / seconds["plainloop"] / 1e9
    row(f"GFLOP/s at {precision}: plainloop", achieved, "a large product", rate, "share, %", 100 * achieved / rate)
    return seconds


def matmul_rate(device, precision):
    program = f"""
import torch
from torch.utils.benchmark import Timer
a = torch.randn(2048, 2048, device="{device}", dtype=torch.{"bfloat16" if precision == "bf16" else "float32"})
timer = Timer("a @ a", globals=globals(), num_threads=torch.get_num_threads())
print(2 * 2048**3 / timer.blocked_autorange(min_run_time=2).median / 1e9)
"""
    return float(run(sys.executable, "-c", program).output.split()[-1])


def mlp(arguments):
    """784-256-128-10, 10 epochs. Also draws docs/speed.png."""
    seconds = contest("mlp", 10, arguments)
    names = sorted(["plainloop", "tuned", *SLOW * bool(arguments.slow_repeats)], key=lambda name: -seconds[name])
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.3), layout="constrained")
    axes = figure.subplots()
    labels = [{"tuned": "tuned loop", "textbook": "textbook loop"}.get(name, name) for name in names]
    bars = axes.barh(labels, [seconds[n] for n in names], color=["C1" if n == "plainloop" else "0.7" for n in names])
    axes.bar_label(bars, fmt=" %.2f s")
    axes.set(xlabel=f"Seconds per epoch: an MLP on Fashion-MNIST, {arguments.device.upper()}")
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/speed.png", dpi=110)


def cnn(arguments):
    """Two blocks (32, 64), then 128 and 10; one epoch, or five on a GPU."""
    contest("cnn", 5 if arguments.device == "cuda" else 1, arguments)


def random_arrays(name, count, shape, dtype):
    random, path = np.random.default_rng(0), SCRATCH / f"{name}.npz"
    sizes = {"train": count, "val": count // 10, "test": count // 10}
    x = {f"x_{split}": random.uniform(0, 255, (size, *shape)).astype(dtype) for split, size in sizes.items()}
    np.savez(path, **x, **{f"y_{split}": random.integers(10, size=size) for split, size in sizes.items()})
    return path


def wide(arguments):
    """Epoch seconds of other models and batch sizes: plainloop, the tuned loop, and their ratio."""
    rows = random_arrays("rows", 10_000, [20], np.float32)
    grey, colour = random_arrays("grey", 6144, [1, 28, 28], np.uint8), random_arrays("rgb", 2560, [3, 32, 32], np.uint8)
    cases = {  # epochs, batch size, data (None is Fashion-MNIST), our overrides, the peer's options
        "MLP, batch 16": (2, 16, None, "", ""),
        "MLP, batch 64": (3, 64, None, "", ""),
        "MLP, batch 1,024": (5, 1024, None, "", ""),
        "MLP, Adam": (3, 128, None, "optimizer=adam optimizer.lr=0.001", "--optimizer adam"),
        "MLP, batch norm and dropout": (3, 128, None, "model.batch_norm=true model.dropout=0.2", "--model regularised"),
        "Table MLP 20-64-64, batch 64": (20, 64, rows, "model.hidden=[64,64]", "--model tiny"),
        "MLP 784-2048-2048": (1, 128, None, "model.hidden=[2048,2048]", "--model wide"),
        "CNN, batch 16": (1, 16, grey, "model=cnn", "--model cnn"),
        "CNN, batch 1,024": (2, 1024, grey, "model=cnn", "--model cnn"),
        "ResNet-20, crop and flip": (1, 128, colour, "model=resnet augment=crop_flip", "--model resnet --augment 1"),
    }
    for name, (epochs, batch, path, overrides, options) in cases.items():
        data = ["data=arrays", f"data.path={path}"] if path else FASHION[:2]
        work = [*data, FASHION[2], f"trainer.epochs={epochs}", f"data.batch_size={batch}", *overrides.split()]
        same = ["--epochs", epochs, "--batch", batch, *["--arrays", path] * bool(path), *options.split()]
        turns = [(ours(arguments, *work)[0][0], theirs(arguments, "tuned", *same)[0]) for _ in range(arguments.repeats)]
        first, second = map(median, zip(*turns))
        row(name, first, second, second / first)


def generated(arguments):
    """On random images, so that nothing is downloaded. The median of the epochs after the first, in seconds."""
    count = 1024 if arguments.device == "cpu" else 32_768
    grey = random_arrays("grey", count, [1, 28, 28], np.uint8)
    colour = random_arrays("rgb", count // 4, [3, 32, 32], np.uint8)
    cases = {  # the data, our overrides, the peer's options
        "MLP": (grey, "", ""),
        "CNN": (grey, "model=cnn", "--model cnn"),
        "ResNet-20, crop and flip": (colour, "model=resnet augment=crop_flip", "--model resnet --augment 1"),
    }
    row("", "precision", "plainloop", "tuned loop", "ratio")
    for name, (path, overrides, options) in cases.items():
        work = ["data=arrays", f"data.path={path}", FASHION[2], "trainer.epochs=10", "data.batch_size=128"]
        _, folder = ours(arguments, *work, *overrides.split())
        precision = result(folder)["provenance"]["precision"]
        same = ["--epochs", 10, "--arrays", path, "--precision", precision, *options.split()]
        _, (line,) = peer("tuned", "--device", arguments.device, *same)
        seconds = median(epoch_seconds(folder)[1:])
        peer_seconds = median(line["epochs"][1:])
        row(name, precision, seconds, peer_seconds, peer_seconds / seconds)


def scoring(arguments):
    """Whole-process seconds of evaluate and predict: plainloop, a bare script, and their ratio."""
    for model, count in [("mlp", 10_000), ("mlp", 200_000), ("cnn", 10_000), ("cnn", 50_000)]:
        folder, random = train(*FASHION, f"model={model}", "debug=one_batch")[1], np.random.default_rng(0)
        np.savez(SCRATCH / "x.npz", x=random.integers(0, 256, (count, 1, 28, 28), np.uint8), y=np.arange(count) % 10)
        script = [sys.executable, ROOT / "benchmarks/score.py", model, folder / "checkpoints/best.pt", "x.npz"]
        for command, output in {"evaluate": [], "predict": ["out.csv"]}.items():
            words = [command, f"run={folder}", "input=x.npz", "device=cpu", *(f"output=our_{name}" for name in output)]
            turns = [(plainloop(*words).seconds, run(*script, *output).seconds) for _ in range(arguments.repeats)]
            first, second = map(median, zip(*turns))
            row(command, model, f"{count:,}", first, second, second / first)
        shutil.rmtree(folder)


def startup(arguments):
    """Seconds until an answer, against `import torch`."""
    commands = {
        "import torch": lambda: run(sys.executable, "-c", "import torch"),
        "--help": lambda: plainloop("train", "--help"),
        "a mistyped option": lambda: plainloop("train", "model=mpl", allowed=(2,)),
        "a mistyped key": lambda: plainloop("train", "optimizer.lrr=1", allowed=(2,)),
        "the default run, to its end": lambda: train()[0],
    }
    for name, command in commands.items():
        row(name, median(command().seconds for _ in range(arguments.repeats)))


def checkpoints(arguments):
    """The share of an MNIST MLP epoch that goes to collecting and writing last.pt and best.pt."""
    program = """
import time
from plainloop import cli
from plainloop.runs.recorder import Recorder
save, spent = Recorder._save, []
def timed(*arguments, **options):
    start = time.perf_counter(); saved = save(*arguments, **options); spent.append(time.perf_counter() - start)
    return saved
Recorder._save = timed
cli.main(["train", "data=mnist", "trainer.epochs=10", "hydra.run.dir=checkpoints"])
print(sum(spent))
"""
    spent, total = (
        float(run(sys.executable, "-c", program).output.split()[-1]),
        sum(epoch_seconds(SCRATCH / "checkpoints")),
    )
    row("ms per epoch", 100 * spent, "share, %", 100 * spent / total)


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
    parts = (mlp, cnn, wide, generated, scoring, startup, checkpoints, ranks)
    main({part.__name__: part for part in parts}, repeats=3, slow_repeats=3, device="cpu")
