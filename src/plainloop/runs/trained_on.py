"""trained_on.npz: the samples that a run's weights have seen, so that a run which builds on it scores none of them."""

import hashlib
import io
import zipfile
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np

from plainloop.base.errors import UserError
from plainloop.base.settings import Splitting
from plainloop.config.defaults import Config
from plainloop.data.pipeline.prepare import Prepared
from plainloop.data.source import UNKNOWN
from plainloop.runs import files
from plainloop.runs.folder import shown

FILE = "trained_on.npz"
SPLIT_KEYS = [*(key.name for key in fields(Splitting) if key.name != "normalize"), "group"]


@dataclass
class TrainedOn:
    """A sample is known in two ways, since neither always works: by its inputs, and by its row in a known data set."""

    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    rows: dict[str, np.ndarray] = field(default_factory=dict)  # by the data set's name, a flag for each of its rows
    # Where `hashes` lacks some, because a large Dataset was not all read: the hashes of a few of its samples.
    partly_known: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    not_scored: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # this run's rows that init_from's saw

    def include(self, other: "TrainedOn") -> None:
        self.hashes = np.concatenate([self.hashes, _without(other.hashes, self.hashes)])
        self.partly_known = np.union1d(self.partly_known, other.partly_known)
        for name, flags in other.rows.items():
            self.rows[name] = flags | self.rows.get(name, False)

    def write(self, folder: Path) -> None:
        buffer = io.BytesIO()
        arrays = {"hashes": self.hashes, "partly_known": self.partly_known, "not_scored": self.not_scored}
        np.savez(buffer, allow_pickle=False, **arrays, **self.rows)
        files.write_atomic(folder / FILE, buffer.getvalue(), durable=True)

    @classmethod
    def read(cls, folder: Path) -> "TrainedOn | None":
        """None for a run of release 0.2.0."""
        if not (folder / FILE).exists():
            return None
        try:
            with np.load(folder / FILE) as archive:
                arrays = dict(archive)
            return cls(
                hashes=arrays.pop("hashes"),
                partly_known=arrays.pop("partly_known"),
                not_scored=arrays.pop("not_scored"),
                rows=arrays,
            )
        except (ValueError, EOFError, KeyError, zipfile.BadZipFile):
            raise UserError(f"{folder / FILE} is damaged. Restore it from a copy, or delete it.") from None


class Samples:
    """One run's samples, to compare with what other runs have trained on."""

    def __init__(self, prepared: Prepared, config: Config) -> None:
        self.prepared = prepared
        self.data_config = config["data"]
        self.count = len(prepared.division.copy_hashes)
        self.held_out = np.concatenate([prepared.rows["val"], prepared.rows["test"]])
        self.names = [_name(prepared.fingerprints["inputs"], self.count)]
        if self.data_config.get("path"):  # finds the same files when they are read otherwise, as at another data.size
            self.names.append(_name(self.data_config["path"], prepared.fingerprints["targets"], self.count))

    def of_training(self, inherited: TrainedOn) -> TrainedOn:
        seen = self._record(self.prepared.rows["train"])
        seen.not_scored = self.prepared.not_scored
        seen.include(inherited)
        hashes = self.prepared.division.copy_hashes[self.prepared.division.pool]
        if self.unread_training_samples() == 0:
            seen.partly_known = _without(seen.partly_known, hashes)
        elif inherited.partly_known.size or not inherited.rows.keys() & set(self.names):  # or it has them all already
            seen.partly_known = np.union1d(seen.partly_known, hashes[hashes != UNKNOWN])
        return seen

    def unread_training_samples(self) -> int:
        return int(self.prepared.is_unread(self.prepared.rows["train"]).sum())

    def trained_on_by(self, run: Path) -> TrainedOn:
        stored = TrainedOn.read(run)
        if stored:
            self._require_comparable(run, stored)
            return stored
        theirs = files.read_result(run).get("fingerprints", {})
        if theirs.get("inputs") != self.prepared.fingerprints["inputs"]:
            return TrainedOn()
        if theirs["split"] == self.prepared.fingerprints["split"]:
            return self._record(self.prepared.rows["train"])
        return self._record(self.prepared.division.pool)  # it may have been any of these

    def held_out_among(self, seen: TrainedOn) -> np.ndarray:
        """The validation and test rows that were seen."""
        was_seen = np.isin(self._hashes()[:, self.held_out], seen.hashes).any(axis=0)
        for name in self.names:
            if name in seen.rows:
                was_seen |= seen.rows[name][self.held_out]
        return self.held_out[was_seen]

    def _hashes(self) -> np.ndarray:
        """A column for each sample, of the one or two hashes that it is known by."""
        if self.prepared.origins is None:
            return self.prepared.copy_hashes()[None]
        return np.stack([self.prepared.copy_hashes(), self.prepared.origins])

    def _require_comparable(self, run: Path, seen: TrainedOn) -> None:
        """Where the samples that were read show an overlap, those that were not would go unnoticed."""
        if seen.rows.keys() & set(self.names):
            return
        hashes = self.prepared.copy_hashes()
        finding = f"{shown(run)} has trained on some of these samples, but which is not known"
        if np.isin(hashes, seen.partly_known).any():
            raise UserError(f"{finding}, as it did not read them all. Train both runs with data.read_all=true.")
        if self.prepared.is_unread(self.held_out).any() and np.isin(hashes, seen.hashes).any():
            raise UserError(f"{finding} until they are all read. Add data.read_all=true.")

    def _record(self, rows: np.ndarray) -> TrainedOn:
        flags = np.zeros(self.count, bool)
        flags[rows] = True
        all_hashes = self._hashes()
        hashes = all_hashes[:, rows].ravel()
        scored = all_hashes[:, self.held_out]  # an official split is scored even if it holds a copy
        is_telling = (hashes != UNKNOWN) & ~np.isin(hashes, scored)
        return TrainedOn(hashes[is_telling], dict.fromkeys(self.names, flags))


def require_same_split(samples: Samples, parent: Path, seen: TrainedOn) -> None:
    """Refuse a parent that has split the same data by other settings."""
    if not seen.rows.keys() & set(samples.names):
        return
    theirs = files.read_config(parent)["data"]
    keys = [key for key in SPLIT_KEYS if theirs.get(key) != samples.data_config.get(key)]
    if keys:
        mend = " ".join(f"data.{key}={'null' if theirs.get(key) is None else theirs[key]}" for key in keys)
        raise UserError(
            f"{shown(parent)} has trained on {samples.held_out_among(seen).size:,} of this run's validation and test "
            f"samples, because it split the data otherwise. Split as it did, with {mend}; or train it again with this "
            "run's split, which for cross-validation means once for each fold."
        )


def _without(hashes: np.ndarray, removed: np.ndarray) -> np.ndarray:
    if hashes.size == 0:  # np.isin would sort `removed` all the same
        return hashes
    return hashes[~np.isin(hashes, removed)]


def _name(*facts: object) -> str:
    return "rows_" + hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
