"""data.train_size takes a stratified, nested part of the training split, and changes nothing else."""

from pathlib import Path

import numpy as np
import pytest
from helpers import checkpoint, command, error_of, read_csv, result, train, words

from plainloop.base.settings import Splitting
from plainloop.data.pipeline.prepare import prepare
from plainloop.data.source import Source

RANDOM = np.random.default_rng(0)
INPUTS, LABELS = RANDOM.normal(size=(1000, 3)), RANDOM.choice(3, 1000, p=[0.6, 0.3, 0.1])


def prepared(size, **source):
    splitting = Splitting(
        val_size=None, test_size=None, split_seed=0, folds=5, fold=None, normalize=True, train_size=size
    )
    return prepare(Source(INPUTS, LABELS, **source), "classification", splitting)


@pytest.mark.parametrize("source", [{}, {"groups": np.arange(1000) // 10}, {"times": np.arange(1000)}])
def test_parts_are_nested_and_stratified_and_only_they_are_fitted_on(source):
    whole = prepared(None, **source)
    total = len(whole.rows["train"])
    smaller = set()
    for size, count in [(10, 10), (0.1, round(total / 10)), (333, 333), (1.0, total)]:
        part = prepared(size, **source)
        rows = part.rows["train"]
        assert len(rows) == count and smaller < set(rows) <= set(whole.rows["train"])
        assert np.bincount(LABELS[rows]) == pytest.approx(
            np.bincount(LABELS[whole.rows["train"]]) * count / total, abs=1
        )
        assert all(np.array_equal(part.rows[name], whole.rows[name]) for name in ("val", "test"))
        assert part.spec.mean == pytest.approx(INPUTS[rows].mean(axis=0), abs=1e-6)
        smaller = set(rows)


def test_a_sweep_over_sizes_is_one_table():
    command(f"train -m {words('hydra/launcher=basic data.train_size=20,200,1.0', 'curve')}")
    table = read_csv("outputs/curve/comparison.csv")
    assert [(row["rank"], row["data.train_size"]) for row in table] == [("1", "1168"), ("2", "200"), ("3", "20")]
    (run,) = Path("outputs/curve").glob("data.train_size=200,*")
    assert result(run)["samples"] == {"train": 200, "val": 270, "test": 359}
    assert checkpoint(run)["progress"]["step"] == 2 * 7
    assert "test/accuracy" in command(f"evaluate run={run}")


@pytest.mark.parametrize(("size", "message"), [(5000, "the 1,168 samples"), (0, "greater than 0"), (2.5, "integer")])
def test_a_bad_size_is_named(size, message):
    assert message in error_of(train, f"data.train_size={size}")
