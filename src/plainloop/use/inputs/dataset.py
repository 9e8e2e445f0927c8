"""New inputs from a torch Dataset."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from torch.utils.data import Dataset

from plainloop.config.instantiate import build
from plainloop.data.dataset.samples import Reader, samples_of
from plainloop.use.inputs.chunk import Chunk


def read_dataset(dataset: Dataset, data_config: dict[str, Any], labelled: bool) -> Iterator[Chunk]:
    """The run may have been trained on another kind of source, whose config lacks a Dataset's keys."""
    collate = None
    if data_config.get("collate"):
        collate = build("data.collate", data_config["collate"])
    target_key = data_config.get("target") or "target"
    reader = Reader(target_key, data_config.get("group"), collate, needs_targets=labelled)
    batch_size = 2 * data_config["batch_size"]  # without gradients, this needs less memory than training did
    samples = samples_of(dataset)
    while batch := list(islice(samples, batch_size)):
        inputs, targets = reader.batch(batch)
        if labelled:
            yield Chunk(inputs, targets.numpy())
        else:
            yield Chunk(inputs)
