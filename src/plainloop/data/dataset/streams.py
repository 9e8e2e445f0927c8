"""Stores that draw their samples from a Dataset, with randomness that a resumed run repeats."""

import os
import random
import signal
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Dataset

from plainloop.base.errors import UserError
from plainloop.base.randomness import keeping_random_state
from plainloop.data.dataset.samples import Reader, Summary, samples_of
from plainloop.data.pipeline.stores import DatasetStore, Pair
from plainloop.data.source import UNKNOWN, hash_bytes

SCAN_BATCH = 64


def reseed(*key: object) -> None:
    seed = hash_bytes(repr(key).encode()) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@dataclass
class Request:
    """What a worker is asked for."""

    rows: Sequence[int]
    seed: tuple[int, ...] | None  # a training pass's; () for scoring; None draws all rows alike, so copies stay equal
    wants_batch: bool = True
    wants_summaries: bool = False


@dataclass
class Answer:
    batch: Pair = (None, torch.empty(0))
    summaries: list[Summary] = field(default_factory=list)


@dataclass
class Fetch(Dataset[Any]):
    """Answers a `Request`, in a worker or in this process."""

    for_training: Dataset[Any]
    for_scoring: Dataset[Any]
    reader: Reader

    def __getitem__(self, request: Request) -> Answer | UserError:
        dataset = self.for_training if request.seed else self.for_scoring
        with keeping_random_state():  # without workers, these generators are dropout's
            samples = _draw(dataset, request)
            answer = Answer()
            try:
                if request.wants_summaries:
                    is_transformed = request.wants_batch and dataset is not self.for_scoring
                    with keeping_random_state():  # a collate function may draw too
                        clean = _draw(self.for_scoring, request) if is_transformed else samples
                    answer.summaries = [self.reader.summary(sample) for sample in clean]
                if request.wants_batch:
                    answer.batch = self.reader.batch(samples)
            except UserError as error:
                return error  # raised here, it would arrive wrapped in the worker's traceback
            return answer


def _draw(dataset: Dataset[Any], request: Request) -> list[Any]:
    samples = []
    for row in request.rows:
        reseed(request.seed, None if request.seed is None else row)
        samples.append(dataset[row])
    return samples


class Loader:
    """A DataLoader whose workers stay alive from one list of requests to the next."""

    def __init__(self, fetch: Fetch, workers: int) -> None:
        self.requests: list[Request] = []
        self.busy = False
        self.loader = DataLoader(
            fetch,
            batch_size=None,
            sampler=self.requests,
            collate_fn=unchanged,
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=ignore_stop_requests,
            generator=torch.Generator(),  # or starting an epoch would draw from dropout's generator
        )

    def answer(self, requests: list[Request]) -> Iterator[Answer]:
        self.requests[:] = requests
        self.busy = True
        try:
            for answer in self.loader:
                if isinstance(answer, UserError):
                    raise answer
                yield answer
        finally:
            self.busy = False


def unchanged(batch: object) -> object:
    return batch


def ignore_stop_requests(worker_id: int) -> None:
    """Ctrl-C must reach only the training process, which needs its workers to finish the step."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "setpgrp"):  # on Unix, the other signals also go to the whole group
        os.setpgrp()


class Indexed(DatasetStore):
    """Each sample is drawn under a seed made of the run's seed, the pass and its index, in any worker."""

    def __init__(self, parts: list[Any], train_clean: Any, reader: Reader, workers: int) -> None:
        self.lengths = [len(part) for part in parts]
        for_training: Dataset[Any] = ConcatDataset(parts)
        for_scoring = for_training if train_clean is None else ConcatDataset([train_clean, *parts[1:]])
        self.fetch = Fetch(for_training, for_scoring, reader)
        self.workers = workers
        self.loaders: list[Loader] = []
        # A DataLoader that is collected as part of a cycle has lost its queues, and waits 5 s for each of its workers.
        weakref.finalize(self, self.loaders.clear)
        self.watched: dict[int, int] = {}  # a few rows, and what they held at the start

    def summaries(self, rows: Sequence[int], seed: tuple[int, ...] | None = None) -> Iterator[Summary]:
        requests = []
        for start in range(0, len(rows), SCAN_BATCH):
            requests.append(Request(rows[start : start + SCAN_BATCH], seed, wants_batch=False, wants_summaries=True))
        for answer in self._idle_loader().answer(requests):
            yield from answer.summaries

    def watch(self, rows: list[int]) -> None:
        """A row that differs each time, through a generator of the Dataset's own, cannot show a change."""
        twice = [summary.digest for summary in self.summaries(rows + rows)]  # one request, so one worker draws both
        if twice[: len(rows)] == twice[len(rows) :]:
            self.watched = dict(zip(rows, twice))

    def has_changed(self) -> bool:
        return [summary.digest for summary in self.summaries(list(self.watched))] != list(self.watched.values())

    def load(self, batches: Sequence[Tensor], seed: tuple[int, ...], start: int = 0) -> Iterator[Pair]:
        hashes = self.late_hashes
        requests = []
        for batch in batches[start:]:
            is_unread = hashes is not None and bool((hashes[batch.numpy()] == UNKNOWN).any())
            requests.append(Request(batch.tolist(), seed, wants_summaries=is_unread))
        for index, answer in enumerate(self._idle_loader().answer(requests)):
            if hashes is not None and answer.summaries:
                hashes[requests[index].rows] = [summary.inputs_hash for summary in answer.summaries]
            inputs, targets = answer.batch
            yield inputs, self.for_task(targets)

    def _idle_loader(self) -> Loader:
        """Validating in the middle of a pass needs a second loader: the first would lose its place."""
        for loader in self.loaders:
            if not loader.busy:
                return loader
        self.loaders.append(Loader(self.fetch, self.workers))
        return self.loaders[-1]


class Iterated(DatasetStore):
    """Read in this process: several workers would each repeat the whole stream."""

    indexed = False

    def __init__(self, parts: list[Any], reader: Reader) -> None:
        self.parts = parts
        self.reader = reader
        self.lengths = []

    def scan(self) -> Iterator[Summary]:
        for part in self.parts:
            self.lengths.append(0)
            for sample in samples_of(part):
                self.lengths[-1] += 1
                yield self.reader.summary(sample)

    def load(self, batches: Sequence[Tensor], seed: tuple[int, ...], start: int = 0) -> Iterator[Pair]:
        if not batches:
            return
        first_row = int(batches[0][0])
        part = self.parts[np.searchsorted(np.cumsum(self.lengths), first_row, side="right")]
        stream = None
        for index, rows in enumerate(batches):
            with keeping_random_state():
                reseed(seed, index)
                if stream is None:
                    stream = samples_of(part)
                samples = list(islice(stream, len(rows)))
            if samples and index >= start:
                inputs, targets = self.reader.batch(samples)
                yield inputs, self.for_task(targets)
