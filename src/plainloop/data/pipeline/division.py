"""Divide a source's samples so that nothing which is trained on is scored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from plainloop.base.errors import UserError, listed
from plainloop.base.settings import Splitting, Task
from plainloop.data.pipeline.copies import copy_hashes
from plainloop.data.pipeline.splits import Splitter, TimeSplitter, nested_part, units_of
from plainloop.data.pipeline.stores import DatasetStore
from plainloop.data.pipeline.targets import Targets, strata_of
from plainloop.data.source import UNKNOWN, Source


@dataclass
class Division:
    rows: dict[str, np.ndarray]  # of "train", "val" and "test"
    pool: np.ndarray  # the rows outside the source's own validation and test splits
    strata: np.ndarray
    copy_hashes: np.ndarray  # equal for copies of a sample
    notes: list[str]
    whole_train: np.ndarray  # the training split before data.train_size takes its part


def divide(
    source: Source, hashes: np.ndarray, targets: Targets, task: Task, settings: Splitting, rule: int
) -> Division:
    is_stream = isinstance(source.inputs, DatasetStore) and not source.inputs.indexed
    if is_stream:
        settings = _without_splitting(settings, source)
    is_given = np.zeros(len(hashes), bool)
    for given_rows in source.given.values():
        is_given[given_rows] = True
    pool = np.flatnonzero(~is_given)
    strata = strata_of(targets, task)
    copies = copy_hashes(hashes if source.input_hashes is None else source.input_hashes, strata, _columns(source))

    if rule == 1:  # only to open a run of release 0.2.0, which stored its split's fingerprint but not its rows
        old_strata = np.zeros_like(strata) if task == "other" else strata
        rows = Splitter(old_strata, units_of(hashes, source.groups), settings, tries=1).split(pool, source.given)
        return Division(rows, pool, strata, copies, notes=[], whole_train=rows["train"])

    _require_clean_samples(source, settings)
    copy_ids = units_of(copies, groups=None)
    kinds_of_overlap = {"a copy": copy_ids}
    units = copy_ids
    if source.groups is not None:
        # A few chance matches between groups would chain them all together, so only wholly equal samples tie groups.
        units = units_of(np.where(copies == UNKNOWN, copies, hashes), source.groups)
        kinds_of_overlap["their group"] = source.groups
    splitter = Splitter(strata, units, settings)
    if source.times is not None:
        splitter = TimeSplitter(source.times, settings)
    rows = splitter.split(pool, source.given)
    notes = splitter.notes
    if isinstance(source.inputs, DatasetStore) and source.inputs.is_random and source.given:
        notes.append("The training samples are random, so copies of scored ones go unseen. Give data.train_clean")
    if not source.official:
        for what, ids in kinds_of_overlap.items():
            notes += _leave_out_overlap(source, rows, ids, what, can_leave_out=not is_stream)
    whole_train = rows["train"]
    if settings.train_size is not None:
        rows["train"] = nested_part(whole_train, strata, settings.train_size, settings.split_seed)
    return Division(rows, pool, strata, copies, notes, whole_train)


def _columns(source: Source) -> Iterable[np.ndarray] | None:
    if source.columns:
        return source.columns()
    if hasattr(source.inputs, "__array__") and np.ndim(source.inputs) <= 2:
        return np.atleast_2d(np.asarray(source.inputs).T)
    return None


def _without_splitting(settings: Splitting, source: Source) -> Splitting:
    if settings.train_size is not None:
        raise UserError("data.train_size cannot pick samples of an iterable dataset. Let that yield fewer instead.")
    if settings.val_size or settings.test_size or settings.fold is not None:
        raise UserError("An iterable dataset cannot be split. Give data.val and data.test datasets instead.")
    if "val" not in source.given:
        settings = replace(settings, val_size=0)
    if "test" not in source.given:
        settings = replace(settings, test_size=0)
    return settings


def _require_clean_samples(source: Source, settings: Splitting) -> None:
    if not isinstance(source.inputs, DatasetStore) or not source.inputs.is_random:
        return
    taken = []
    if "val" not in source.given and settings.val_size != 0:
        taken.append("val")
    if settings.fold is not None or ("test" not in source.given and settings.test_size != 0):
        taken.append("test")
    if taken:
        raise UserError(
            f"The training Dataset's samples are random, as with a random crop, and the {' and '.join(taken)} samples "
            "taken from it would be scored with that noise. Set data.train_clean to the same Dataset without its "
            f"random transforms. Or give data.{taken[0]} a Dataset of its own, or go without: data.{taken[0]}_size=0"
        )


def _leave_out_overlap(
    source: Source, rows: dict[str, np.ndarray], ids: np.ndarray, what: str, can_leave_out: bool
) -> list[str]:
    """Take the samples whose id is also in another split out of rows["train"]. Returns what to tell the user."""
    notes = []
    for name in ("test", "val"):
        is_shared = np.isin(ids[rows["train"]], ids[rows[name]])
        if not is_shared.any():
            continue
        finding = f"{is_shared.sum():,} training samples have {what} in the {name} split"
        if is_shared.all() or not can_leave_out:
            raise UserError(f"{finding}, so its scores would be false. Give splits that share no samples.")
        scored = rows[name][np.isin(ids[rows[name]], ids[rows["train"]])]
        notes.append(f"{finding}, and are left out of training. They match {_examples(source, scored)}")
        rows["train"] = rows["train"][~is_shared]

    in_both = rows["test"][np.isin(ids[rows["test"]], ids[rows["val"]])]
    if in_both.size:
        finding = f"{in_both.size:,} test samples have {what} in the val split, which picks the best epoch"
        notes.append(f"{finding}: {_examples(source, in_both)}")
    return notes


def _examples(source: Source, rows: np.ndarray) -> str:
    names = [sample_name(source.names, row) for row in rows]
    for split, given in source.given.items():
        if source.names is None and np.isin(rows, given).all():
            names = [f"{split} sample {position}" for position in np.flatnonzero(np.isin(given, rows))]
    return listed(names, at_most=4)


def sample_name(names: Sequence[str] | np.ndarray | None, row: int) -> str:
    return f"sample {row}" if names is None else str(names[row])
