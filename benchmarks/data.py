"""Your own data: image folders, large tables and predict, each at one size and at ten times that."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import mean

import numpy as np
import pyarrow as pa
import pyarrow.csv
from measure import SCRATCH, epoch_seconds, main, peer, plainloop, row, train
from PIL import Image

READY = ["debug=one_batch", "logger=wandb"]  # a whole process that trains one batch


def apart(function, *arguments):
    """Make an input in another process: a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def write_arrays(count):
    np.save(SCRATCH / "x.npy", np.random.default_rng(0).integers(0, 256, (count, 28, 28), np.uint8))
    return SCRATCH / "x.npy"


def write_table(count):
    random, path = np.random.default_rng(0), SCRATCH / f"{count}.csv"
    columns = {"id": np.arange(count)} | {f"x{i}": random.normal(size=count).round(4) for i in range(15)}
    columns |= {f"c{i}": random.choice(["north", "south", "east", "west", "NA"], count) for i in range(4)}
    pyarrow.csv.write_csv(pa.table(columns | {"label": np.where(columns["x0"] > 0, "yes", "no")}), path)
    return path


def write_photos(count, side):
    """Smooth colours under a little grain, which compress much as photographs do."""
    random, folder = np.random.default_rng(0), SCRATCH / f"photos-{count}-{side}"
    grain = random.integers(0, 24, (side, side, 3), np.uint8)
    for i in range(count):
        (folder / str(i % 10)).mkdir(parents=True, exist_ok=True)
        smooth = Image.fromarray(random.integers(0, 230, (8, 8, 3), np.uint8)).resize((side, side), Image.BILINEAR)
        Image.fromarray(np.asarray(smooth) + grain).save(folder / f"{i % 10}/{i}.jpg", quality=90)
    return folder


def folder_epoch(arguments):
    """An epoch of a CNN (16, 32) at 32x32 with crop and flip, over 3,000 JPEGs of two sizes, or over --photos."""
    for folder in (
        [Path(arguments.photos).absolute()] if arguments.photos else [write_photos(3000, s) for s in (32, 320)]
    ):
        data = ["data=images", f"data.path={folder}", "data.size=32", "data.val_size=0.1", "data.test_size=0"]
        model = ["model=cnn", "model.channels=[16,32]", "augment=crop_flip", "data.batch_size=128", "trainer.epochs=3"]
        ours = mean(epoch_seconds(train(*data, *model)[1]))
        options = ["--root", folder, "--model", "small_cnn", "--epochs", 3]
        theirs = [peer("folder", *options, "--workers", workers)[1][0]["epoch_seconds"] for workers in (0, 1, 2)]
        row(folder.name, "plainloop", ours, "ImageFolder with 0, 1 and 2 workers", *theirs, "ratio", min(theirs) / ours)


def ready(arguments):
    """Seconds and peak MB of a whole process that reads the data and trains one batch."""
    for count in (1000, 100_000, 1_000_000):
        measured = train("data=table", f"data.path={apart(write_table, count)}", "data.target=label", *READY)[0]
        row(f"{count:,} rows of 21 columns", measured.seconds, measured.memory_mb)
    for count in (1500, 15_000):
        options = ["data=images", f"data.path={write_photos(count, 128)}", "data.size=128", *READY]
        first, cached = train(*options)[0], train(*options)[0]
        row(f"{count:,} images at 128x128", first.seconds, first.memory_mb, "cached", cached.seconds, cached.memory_mb)


def predict(arguments):
    """The whole process: seconds, rows per second, peak MB."""
    runs = {
        "table": train("data=table", f"data.path={write_table(1000)}", "data.target=label", "trainer.epochs=1")[1],
        "MNIST arrays": train("data=mnist", "trainer.epochs=1")[1],
    }
    for count in (10_000, 100_000, 1_000_000):
        for (name, run), source in zip(runs.items(), (apart(write_table, count), apart(write_arrays, count))):
            measured = plainloop("predict", f"run={run}", f"input={source}", "output=out.csv")
            row(name, f"{count:,}", measured.seconds, round(count / measured.seconds), measured.memory_mb)


if __name__ == "__main__":
    main({part.__name__: part for part in (folder_epoch, ready, predict)}, photos="")
