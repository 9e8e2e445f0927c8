"""Inputs that are large in one direction: a slow Dataset, many classes, dense targets and a wide table."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
from data import apart
from measure import SCRATCH, main, plainloop, row, train

SLOW_DATASET = """
import time
import torch

class Slow:
    def __init__(self, count, first=0):
        self.targets = [index % 10 for index in range(count)]
        self.first = first

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        time.sleep(0.005)
        return torch.randn(32, generator=torch.Generator().manual_seed(self.first + index)), self.targets[index]
"""
PIXEL_MODEL = """
from torch import nn

class Pixels(nn.Conv2d):
    def __init__(self, channels, **_):
        super().__init__(1, channels, 1)
"""


def slow_dataset(arguments):
    """Seconds of a whole process that trains one batch of a Dataset that takes 5 ms a sample; then of a resume."""
    (SCRATCH / "slow.py").write_text(SLOW_DATASET)
    for count in (20_000, 200_000, 2_000_000):
        data = ["data=dataset", f"+data.train={{_target_:slow.Slow,count:{count}}}"]
        data.append(f"+data.val={{_target_:slow.Slow,count:10000,first:{count}}}")
        first, folder = train(*data, "trainer.max_batches=1", "trainer.epochs=1")
        resumed = plainloop("train", f"resume={folder}", "trust=slow.Slow", "trainer.epochs=2")
        row(f"{count:,} samples", first.seconds, resumed.seconds)


def write_classes(count):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 20_000, 16)).astype(np.float32), np.arange(20_000) % count
    np.savez(SCRATCH / "classes.npz", x_train=x[0], y_train=y.astype(str), x_test=x[1], y_test=y.astype(str))


def many_classes(arguments):
    """`evaluate` on 20,000 rows: seconds and peak MB."""
    for count in (1000, 10_000):
        apart(write_classes, count)
        _, folder = train("data=arrays", "data.path=classes.npz", "data.batch_size=256", "trainer.epochs=1")
        measured = plainloop("evaluate", f"run={folder}")
        row(f"{count:,} classes", measured.seconds, measured.memory_mb)


def write_masks(count, dtype):
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (count, 1, 128, 128), np.uint8)
    y = (x > 127).astype(dtype)
    np.savez(SCRATCH / "masks.npz", x=x, y=y)
    return x.nbytes / 1e6, y.nbytes / 1e6


def dense_targets(arguments):
    """An epoch on 128x128 masks: the MB of targets, and how many times that the peak grows by, beyond the inputs."""
    (SCRATCH / "pixels.py").write_text(PIXEL_MODEL)
    losses = {
        "regression": ["loss=mse", "+model.channels=1"],
        "multilabel": ["loss=mse", "loss._target_=torch.nn.BCEWithLogitsLoss", "+model.channels=1"],
        "classification": ["+model.channels=2"],
    }
    for task, dtype in [
        ("regression", "uint8"),
        ("regression", "float32"),
        ("multilabel", "uint8"),
        ("classification", "uint8"),
    ]:
        options = ["data=arrays", "data.path=masks.npz", "model._target_=pixels.Pixels", "trainer.epochs=1"]
        apart(write_masks, 300, dtype)
        base = train(*options, *losses[task])[0].memory_mb
        inputs_mb, targets_mb = apart(write_masks, 20_000, dtype)
        peak = train(*options, *losses[task])[0].memory_mb
        row(task, dtype, targets_mb, (peak - base - inputs_mb) / targets_mb)


def write_wide_table(columns):
    values = np.random.default_rng(0).normal(size=(columns, 300)).round(3)
    table = {f"gene{index}": column for index, column in enumerate(values)}
    pyarrow.csv.write_csv(pa.table(table | {"label": np.where(values[0] > 0, "yes", "no")}), SCRATCH / "wide.csv")


def wide_table(arguments):
    """A CSV file of 300 rows: seconds and printed lines of training with the defaults, and seconds of `predict`."""
    for columns in (2000, 20_000):
        apart(write_wide_table, columns)
        trained, folder = train("data=table", "data.path=wide.csv", "data.target=label")
        predicted = plainloop("predict", f"run={folder}", "input=wide.csv", "output=wide-predictions.csv")
        row(f"{columns:,} columns", trained.seconds, len(trained.output.splitlines()), predicted.seconds)


if __name__ == "__main__":
    main({part.__name__: part for part in (slow_dataset, many_classes, dense_targets, wide_table)})
