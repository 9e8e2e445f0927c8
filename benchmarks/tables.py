"""data=table with its defaults against gradient boosting and RealMLP with theirs, on real tables.

--tables is a folder that holds NAME_train.csv and NAME_test.csv for each name in TABLES.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean, mean

import numpy as np
import pyarrow as pa
import pyarrow.csv
from measure import ENVIRONMENT, ROOT, SCRATCH, main, plainloop, row, run, train

TABLES = {  # the target, and whether it is a number
    "concrete": ("compressive_strength", True),
    "ames": ("Sale_Price", True),
    "computers": ("price", True),
    "credit": ("Status", False),
    "hpc": ("class", False),
    "mlc_churn": ("churn", False),
    "cells": ("class", False),
    "email": ("spam", False),
}
CONTENDERS = ["boosting", "plainloop", "catboost", "realmlp"]
SEEDS = [0, 1, 2]


def error_and_seconds(contender, files, target, regresses, seed):
    """RMSE, or the share of wrong classes; and the time of the whole process that trains."""
    if contender != "plainloop":
        measured = run(sys.executable, ROOT / "benchmarks/table_peers.py", contender, *files, target, regresses, seed)
        return json.loads(measured.output.splitlines()[-1])["error"], measured.seconds
    # As data.test_path, the test file would take its few copies out of our training rows, but not out of the peers'.
    data = [f"data.path={files[0]}", "data.test_size=0", f"data.target={target}"]
    loss = "mse" if regresses else "cross_entropy"
    measured, folder = train("data=table", *data, f"loss={loss}", f"seed={seed}", "device.threads=1")
    plainloop("evaluate", f"run={folder}", f"input={files[1]}")
    metrics = json.loads(next(folder.glob("evaluation-*.json")).read_text())
    return metrics["input/rmse"] if regresses else 1 - metrics["input/accuracy"], measured.seconds


def contest(arguments):
    """Test error over HistGradientBoosting's, and whole seconds on one thread; means of three seeds."""
    ENVIRONMENT["OMP_NUM_THREADS"] = "1"
    contenders = arguments.contenders.split(",")
    ratios = {name: [] for name in contenders}
    times = {name: [] for name in contenders}
    row("table", "boosting's error", *contenders, *[f"{name}, s" for name in contenders])
    for name, (target, regresses) in TABLES.items():
        files = [Path(arguments.tables, f"{name}_{part}.csv").absolute() for part in ("train", "test")]
        with ThreadPoolExecutor(arguments.processes) as pool:
            runs = {
                (contender, seed): pool.submit(error_and_seconds, contender, files, target, regresses, seed)
                for contender in reversed(contenders)  # the slowest first
                for seed in SEEDS
            }
        errors = {each: mean(runs[each, seed].result()[0] for seed in SEEDS) for each in contenders}
        for each in contenders:
            ratios[each].append(errors[each] / errors["boosting"])
            times[each].append(mean(runs[each, seed].result()[1] for seed in SEEDS))
        row(name, errors["boosting"], *[values[-1] for values in [*ratios.values(), *times.values()]])
    row("geometric mean", "", *[geometric_mean(values) for values in [*ratios.values(), *times.values()]])


def write_generated(rows, columns):
    """Five of the columns decide the class, through a threshold, a product and a line."""
    random = np.random.default_rng(0)
    paths = []
    for part, count in [("train", rows), ("test", min(max(rows, 1000), 20_000))]:
        x = random.normal(size=(columns, count)).round(3)
        score = 2 * np.sign(x[0]) + 2 * x[1] * x[2] + x[3] - x[4] + random.normal(size=count)
        table = {f"x{index}": column for index, column in enumerate(x)} | {"label": np.where(score > 0, "yes", "no")}
        paths.append(SCRATCH / f"generated_{part}.csv")
        pyarrow.csv.write_csv(pa.table(table), paths[-1])
    return paths


def sizes(arguments):
    """Generated tables that are small, wide and long: the share of wrong classes, and whole seconds on one thread."""
    ENVIRONMENT["OMP_NUM_THREADS"] = "1"
    row("rows", "columns", "plainloop", "seconds", "boosting", "seconds")
    for rows, columns in [(100, 20), (300, 7000), (1_000_000, 20)]:
        files = write_generated(rows, columns)
        ours = error_and_seconds("plainloop", files, "label", False, seed=0)
        row(rows, columns, *ours, *error_and_seconds("boosting", files, "label", False, seed=0))


if __name__ == "__main__":
    main(
        {part.__name__: part for part in (contest, sizes)},
        tables="tables",
        contenders=",".join(CONTENDERS),
        processes=2,
    )
