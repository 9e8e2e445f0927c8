"""Config to data: read and split the source, then make its batches."""

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any

from plainloop import metrics
from plainloop.base import ranks
from plainloop.base.errors import UserError
from plainloop.base.settings import Splitting, Task
from plainloop.config.checks import node_of, splitting_of, trainer_of
from plainloop.config.instantiate import Config, build, target_of
from plainloop.data.pipeline.batches import Batches, Data
from plainloop.data.pipeline.prepare import Prepared, prepare
from plainloop.data.pipeline.stores import Store
from plainloop.data.source import Source
from plainloop.data.spec import Spec
from plainloop.device import Device, seed_everything
from plainloop.losses import task_of

SMALL_DATA_VALUES = 2**24  # up to here, inputs are normalised once instead of in each step


def load_data(config: Config, reuse: bool = False) -> Prepared:
    """With `reuse`, a process keeps the last data set for the next job."""
    task = task_of(target_of("loss", config["loss"]))
    try:
        return _prepared(json.dumps(node_of(config, "data")), task, splitting_of(config))
    finally:
        if not reuse:
            forget_data()


def forget_data() -> None:
    _prepared.cache_clear()
    _source.cache_clear()


@lru_cache(maxsize=1)
def _source(node: str, task: Task) -> Source:
    seed_everything(0)  # a source that draws random numbers gives every run the same samples
    return build("data", json.loads(node), task=task)


@lru_cache(maxsize=1)
def _prepared(node: str, task: Task, splitting: Splitting) -> Prepared:
    return prepare(_source(node, task), task, splitting)


def make_data(config: Config, prepared: Prepared, spec: Spec, device: Device) -> Data:
    trainer, size = trainer_of(config), int(config["data"]["batch_size"])
    if ranks.COUNT > 1 and not prepared.store.resumable:
        raise UserError("An iterable dataset cannot be divided among ranks. Run it without torchrun.")
    store, rows = prepared.store.to(device), prepared.rows
    if trainer.max_batches:
        rows = {name: _spread(part, trainer.max_batches * size) for name, part in rows.items()}
    augment = build("augment", config["augment"], spec=spec)
    train = Batches(store, rows["train"], size, spec, device.where, config["seed"], augment)
    examples = train.examples
    if not augment and store.where.type == device.where.type and store.values <= SMALL_DATA_VALUES:
        store, spec = Store(train.normalize(store.inputs), store.targets), replace(spec, mean=None)
        train = replace(train, store=store, spec=spec)
    val, test = (  # without gradients, a batch of twice the size needs less memory than training does
        Batches(store, rows[name], 2 * size, spec, device.where)
        for name in ("train" if trainer.overfit else "val", "test")
    )
    return Data(train, val, test, make_metrics(config, spec), prepared.fingerprints, prepared.notes, examples)


def make_metrics(config: Config, spec: Spec) -> dict[str, metrics.Metric]:
    own = {name: build(f"metrics.{name}", node | {"_partial_": True}) for name, node in config["metrics"].items()}
    return metrics.BY_TASK[spec.task] | own


def _spread(rows: Any, count: int) -> Any:
    """Evenly spaced rows: the first ones may all be of one class."""
    return rows[:: max(1, len(rows) // count)][:count]
