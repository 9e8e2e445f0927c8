"""Config to data: read and split the source, then make its batches."""

import json
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from plainloop.base import ranks
from plainloop.base.errors import UserError
from plainloop.base.randomness import seed_everything
from plainloop.base.settings import Splitting, Task
from plainloop.config.checks import ignore_index_in, node_of, splitting_of, task_in, trainer_of
from plainloop.config.defaults import Config
from plainloop.config.instantiate import build, named_parameters, target_of
from plainloop.data.pipeline.batches import Data, Split
from plainloop.data.pipeline.prepare import Prepared, prepare
from plainloop.data.pipeline.splits import SPLIT_RULE
from plainloop.data.pipeline.stores import Store, TensorStore
from plainloop.data.source import Source
from plainloop.data.spec import Normalize, Spec
from plainloop.device import Device
from plainloop.metrics import Metric
from plainloop.runs.parents import Parents, noting_parents

EXAMPLES = 16


def load_data(
    config: Config, split_rule: int = SPLIT_RULE, trained_spec: Spec | None = None, reuse: bool = False
) -> Prepared:
    """`trained_spec` is that of a run whose way of reading the data is to be kept.

    With `reuse`, a process keeps the last data set for the next job, if that is all in memory.
    """
    node = node_of(config, "data")
    if split_rule == 1 and "read_all" in node:
        node["read_all"] = True  # as it was for the stored fingerprint
    spec_fields = vars(trained_spec) if trained_spec and takes_trained_spec(config) else None
    key = json.dumps([node, spec_fields])  # as text, it can be a cache's key
    prepared = None
    try:
        prepared = _prepared(key, task_in(config), ignore_index_in(config), splitting_of(config), split_rule)
        return prepared
    finally:
        if not reuse or prepared is None or not isinstance(prepared.inputs, np.ndarray):
            forget_data()


def takes_trained_spec(config: Config) -> bool:
    return "trained_spec" in named_parameters(target_of("data", config["data"]))


def forget_data() -> None:
    _prepared.cache_clear()
    _source.cache_clear()


@lru_cache(maxsize=1)
def _source(key: str, task: Task, ignore_index: int) -> tuple[Source, Parents]:
    seed_everything(0)  # a source that draws random numbers gives every run the same samples
    node, spec_fields = json.loads(key)
    trained_spec = Spec(**spec_fields) if spec_fields else None
    with noting_parents({}) as parents:
        source = build("data", node, task=task, ignore_index=ignore_index, trained_spec=trained_spec)
    return source, parents


@lru_cache(maxsize=1)
def _prepared(key: str, task: Task, ignore_index: int, splitting: Splitting, split_rule: int) -> Prepared:
    source, parents = _source(key, task, ignore_index)
    return replace(prepare(source, task, splitting, ignore_index, split_rule), parents=parents)


def make_data(config: Config, prepared: Prepared, spec: Spec, device: Device) -> Data:
    trainer = trainer_of(config)
    batch_size = int(config["data"]["batch_size"])
    rows = prepared.rows
    if trainer.max_batches:
        rows = {name: _spread(part, trainer.max_batches * batch_size) for name, part in rows.items()}

    raw_store = prepared.store(spec)
    if ranks.COUNT > 1 and not raw_store.indexed:
        raise UserError("An iterable dataset cannot be divided among ranks. Run it without torchrun.")
    augment = build("augment", config["augment"], spec=spec) or None  # it is false if it changes nothing
    normalize = Normalize(spec).to(device.where)
    store = raw_store
    if isinstance(store, TensorStore) and device.has_room_for(store.inputs.nbytes + store.targets.nbytes):
        store = TensorStore(store.inputs.to(device.where), store.targets.to(device.where))  # no batch is then copied

    train = Split(store, rows["train"], batch_size, spec, device.where, normalize, augment=augment, seed=config["seed"])
    # Without gradients, a batch of twice the size needs less memory than training does.
    test = Split(store, rows["test"], 2 * batch_size, spec, device.where, normalize, make_metrics(config))
    val = replace(test, rows=rows["train"] if trainer.overfit else rows["val"])
    examples = partial(_examples, raw_store, rows["train"][:EXAMPLES], spec)
    return Data(
        train=train,
        val=val,
        test=test,
        spec=spec,
        fingerprints=prepared.fingerprints,
        notes=prepared.notes,
        split_notes=prepared.division.notes,
        require_sound=prepared.require_sound,
        examples=examples,
    )


def make_metrics(config: Config) -> dict[str, Metric]:
    """The user's own, which are functions of a whole split."""
    found = {}
    for name, node in config["metrics"].items():
        found[name] = build(f"metrics.{name}", node | {"_partial_": True})
    return found


def class_counts(prepared: Prepared, spec: Spec) -> Tensor | None:
    """How many training samples, tokens or pixels each class has."""
    if not spec.classes:
        return None
    rows = torch.from_numpy(prepared.rows["train"])
    if not spec.per_element:
        return torch.as_tensor(prepared.targets.values)[rows].bincount(minlength=spec.num_outputs)
    counts = torch.zeros(spec.num_outputs, dtype=torch.int64)
    for _, targets in prepared.store(spec).load(rows.split(64), seed=()):
        labels = targets.long()
        counts += labels[labels != spec.ignore_index].bincount(minlength=spec.num_outputs)
    return counts


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    """Evenly spaced rows: the first ones may all be of one class."""
    stride = max(1, len(rows) // count)
    return rows[::stride][:count]


def _examples(store: Store, rows: np.ndarray, spec: Spec) -> list[tuple[Tensor, str]]:
    """Raw samples with their labels; images as bytes."""
    inputs, targets = next(store.load([torch.from_numpy(rows)], seed=()))
    if spec.white:
        inputs = (inputs * (255 / spec.white)).clamp(0, 255).byte()
    elif spec.images and inputs.dtype != torch.uint8:  # in any range, such as 0 to 1: the lowest value becomes black
        values = inputs.float() - inputs.min()
        inputs = (255 * values / values.max()).nan_to_num().round().byte()
    labels = spec.in_target_units(targets).tolist()
    if spec.classes and not spec.per_element:
        return [(sample, spec.classes[label]) for sample, label in zip(inputs, labels)]
    return [(sample, str(label)[:200]) for sample, label in zip(inputs, labels)]
