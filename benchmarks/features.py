"""Each way of training, on a small and a large generated input, against a tuned plain-PyTorch script."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import joblib
import numpy as np
from measure import ENVIRONMENT, ROOT, SCRATCH, epoch_seconds, main, peer, row, run, train
from speed import random_arrays

EPOCHS = 4
WORK = ["optimizer.lr=0.01", "data.batch_size=128", f"trainer.epochs={EPOCHS}"]
OWN_LOOP = """
def fit(run, data, model, criterion, optimizer, device):
    for epoch in run.epochs():
        model.train()
        for inputs, targets in run.batches(data.train):
            with device.autocast():
                loss = criterion(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log(loss=loss)
        run.validate(model)
"""


def contest(name, arguments, overrides, *peers):
    """The median epoch after the first, against the fastest of the peers."""
    ours, theirs = [], []
    for _ in range(arguments.repeats):
        ours.append(median(epoch_seconds(train(*WORK, *overrides)[1])[1:]))
        lines = [peer(*words, "--epochs", EPOCHS)[1][0] for words in peers]
        theirs.append(min(median(line["epochs"][1:]) for line in lines))
    row(name, median(ours), median(theirs), median(theirs) / median(ours))


def loops(arguments):
    """An MLP on 28x28 images. Seconds of an epoch: plainloop, the script, and their ratio."""
    (SCRATCH / "own.py").write_text(OWN_LOOP)
    for count in (2560, 51_200):
        path = random_arrays("grey", count, [1, 28, 28], np.uint8)
        data, tuned = ["data=arrays", f"data.path={path}"], ["tuned", "--arrays", path]
        contest(f"your own loop, {count:,}", arguments, [*data, "loop._target_=own.fit"], tuned)
        steps = [f"trainer.max_steps={EPOCHS * count // 128}", f"trainer.val_every_steps={count // 128}"]
        contest(f"by steps, {count:,}", arguments, [*data, *steps], tuned)


def masks(arguments):
    """Two convolutions that label each pixel."""
    random, path = np.random.default_rng(0), SCRATCH / "masks.npz"
    for count, side in [(1280, 16), (1280, 64)]:
        arrays = {}
        for split, size in {"train": count, "val": count // 10, "test": count // 10}.items():
            arrays[f"x_{split}"] = random.integers(0, 256, (size, 3, side, side), np.uint8)
            arrays[f"y_{split}"] = random.integers(0, 10, (size, side, side))
        np.savez(path, **arrays)
        overrides = ["data=arrays", f"data.path={path}", "~model", "+model._target_=networks.segmenter"]
        contest(f"masks of {side}x{side}", arguments, overrides, ["tuned", "--arrays", path, "--model", "segmenter"])


def dataset(arguments):
    """An MLP on a Dataset that computes each sample. The script gets its best number of workers and threads."""
    for count in (2560, 25_600):
        overrides = ["data=dataset"]
        for split, (first, size) in {"train": (0, count), "val": (count, count // 10), "test": (2 * count, 10)}.items():
            overrides.append(f"+data.{split}={{_target_:networks.Computed,first:{first},count:{size}}}")
        peers = [
            ["dataset", "--samples", count, "--workers", workers, "--threads", threads]
            for workers, threads in [(0, 0), (2, 0), (2, 1)]
        ]
        contest(f"a Dataset, {count:,}", arguments, overrides, *peers)


def whole_processes(name, arguments, overrides, script):
    """`script` runs the peer, and returns its seconds."""
    turns = [(train(*WORK, *overrides)[0].seconds, script()) for _ in range(arguments.repeats)]
    ours, theirs = map(median, zip(*turns))
    row(name, ours, theirs, theirs / ours)


def tuned_seconds(*options):
    measured, _ = peer("tuned", "--epochs", EPOCHS, *options)
    return measured.seconds


def command(arguments):
    """Seconds of a whole `plainloop train` of four epochs."""
    for count in (2560, 51_200):
        path = random_arrays("grey", count, [1, 28, 28], np.uint8)
        script = partial(tuned_seconds, "--arrays", path)
        whole_processes(f"the command, {count:,}", arguments, ["data=arrays", f"data.path={path}"], script)


def tables(arguments):
    """The same on a CSV file of 20 numbers a row, with an MLP 20-64-64. The script reads it with pandas."""
    random, path = np.random.default_rng(0), SCRATCH / "table.csv"
    header = ",".join([*(f"x{column}" for column in range(20)), "label"])
    for count in (2560, 512_000):
        cells = np.column_stack([random.normal(size=(count, 20)), random.integers(10, size=count)])
        np.savetxt(path, cells, fmt="%.5g", delimiter=",", header=header, comments="")
        overrides = ["data=table", f"data.path={path}", "data.target=label", "model=mlp", "model.hidden=[64,64]"]
        script = partial(tuned_seconds, "--table", path, "--model", "tiny", "--threads", 1)
        whole_processes(f"a table, {count:,}", arguments, overrides, script)


def sweep(arguments):
    """Seconds of a sweep of eight such runs. The script has a single-threaded process per core."""
    cores = max(count for count in (1, 2, 4, 8) if count <= joblib.cpu_count())

    def script(path):
        start = time.perf_counter()
        with ThreadPoolExecutor(cores) as pool:
            options = ["--arrays", path, "--threads", 1, "--runs", 8 // cores]
            list(pool.map(lambda _: tuned_seconds(*options), range(cores)))
        return time.perf_counter() - start

    for count in (2560, 51_200):
        path = random_arrays("grey", count, [1, 28, 28], np.uint8)
        overrides = ["-m", "seed=range(8)", "data=arrays", f"data.path={path}"]
        whole_processes(f"a sweep, {count:,}", arguments, overrides, partial(script, path))


def python(arguments):
    """Seconds of a further run of four epochs in one process, from reading the data to the test."""
    for count in (2560, 51_200):
        path = random_arrays("grey", count, [1, 28, 28], np.uint8)
        words = [*WORK, "data=arrays", f"data.path={path}"]
        timing = f"timeit.repeat(lambda: plainloop.train(*{words}), repeat=4, number=1)"
        call = f"import plainloop, timeit; print(min({timing}))"
        ours = float(run(sys.executable, "-c", call).output.split()[-1])
        _, lines = peer("tuned", "--arrays", path, "--epochs", EPOCHS, "--runs", 4)
        theirs = min(line["seconds"] for line in lines)
        row(f"plainloop.train, {count:,}", ours, theirs, theirs / ours)


if __name__ == "__main__":
    ENVIRONMENT["PYTHONPATH"] += os.pathsep + str(ROOT / "benchmarks")
    main({part.__name__: part for part in (loops, masks, dataset, command, tables, sweep, python)}, repeats=2)
