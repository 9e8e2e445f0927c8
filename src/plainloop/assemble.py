"""Config to objects. What only the data knows is supplied here, so that nobody types it."""

import inspect
import json
import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from plainloop import metrics, ranks
from plainloop.checks import node_of, schedule_spans_run, splitting_of, trainer_of
from plainloop.config import Config, build, target_of
from plainloop.data.batches import Batches, Data
from plainloop.data.prepare import Prepared, prepare
from plainloop.data.source import Source
from plainloop.data.spec import Spec
from plainloop.data.stores import Store
from plainloop.device import Device, seed_everything
from plainloop.errors import UserError, suggest
from plainloop.finetune import start_from
from plainloop.losses import Criterion, class_weights, task_of
from plainloop.models.probe import probe
from plainloop.optim import Average, Schedule, lean, parameter_groups
from plainloop.progress import Progress
from plainloop.settings import Splitting, Task
from plainloop.state import State

FUSED = ("torch.optim.SGD", "torch.optim.Adam", "torch.optim.AdamW")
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


def make_device(node: Config, spec: Spec) -> Device:
    large_images = spec.images and min(spec.input_shape[1:]) >= 16
    return build("device", node, classifies_images=large_images and spec.task == "classification")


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


def make_model(node: Config, spec: Spec, fresh: bool) -> nn.Module:
    """`fresh` is false when stored weights are about to be loaded, so there is nothing to download."""
    sizes = {"input_shape": tuple(spec.input_shape), "num_features": math.prod(spec.input_shape)}
    sizes |= {"num_classes": spec.num_outputs, "num_outputs": spec.num_outputs}
    return build("model", node, **sizes, spec=spec, fresh=fresh)


def make_criterion(config: Config, spec: Spec, class_counts: Any) -> Criterion:
    loss = build("loss", node_of(config, "loss"), num_classes=spec.num_outputs, num_outputs=spec.num_outputs)
    counts = None if class_counts is None else torch.as_tensor(class_counts)
    return Criterion(loss, spec.task, class_weights(config["loss"].get("weight"), counts))


def make_optimizer(node: Config, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    known = node["_target_"] in (*FUSED, "torch.optim.RMSprop")
    fused = {"fused": True} if node["_target_"] in FUSED else {}
    optimizer = build("optimizer", node, lean(target_of("optimizer", node)) if known else None, params=groups, **fused)
    for key in {key for group in groups for key in group} - {"params", *optimizer.defaults}:
        raise UserError(f"trainer.param_groups: the optimizer has no {key}. {suggest(key, optimizer.defaults)}")
    return optimizer


def make_schedule(config: Config, optimizer: torch.optim.Optimizer, steps_per_epoch: int) -> Schedule:
    trainer = trainer_of(config)
    steps, peaks = steps_per_epoch * trainer.epochs, [group["lr"] for group in optimizer.param_groups]
    known = {"T_max": steps, "total_steps": steps, "max_lr": peaks, "mode": trainer.monitor_mode}
    scheduler = build("scheduler", config["scheduler"], optimizer=optimizer, **known)
    return Schedule(scheduler, schedule_spans_run(config), round(trainer.warmup_epochs * steps_per_epoch))


def assemble(config: Config, prepared: Prepared, device: Device, fresh: bool) -> tuple[State, Data]:
    trainer = trainer_of(config)
    takes = inspect.signature(target_of("model", config["model"])).parameters
    spec = replace(prepared.spec, flatten="num_features" in takes and "input_shape" not in takes)
    data = make_data(config, prepared, spec, device)
    monitor = trainer.monitor if data.val or trainer.monitor.startswith("train/") else None
    if not monitor and (trainer.patience or config["scheduler"]["_target_"].endswith("ReduceLROnPlateau")):
        raise UserError(
            "Early stopping and scheduler=plateau need data.val_size above 0, or trainer.monitor=train/loss."
        )

    seed_everything(config["seed"])
    model = make_model(config["model"], spec, fresh and not config["init_from"]).to(device.where)
    criterion = make_criterion(config, spec, prepared.class_counts).to(device.where)
    probe(model, data.train.unaugmented().prepare(*device.move(data.train.first()))[0], spec)
    if len(spec.input_shape) != 2:  # a layer runs at each position of a sequence
        device.suit_threads(model, data.train.batch_size)
    if fresh and config["init_from"]:
        data.notes = [*data.notes, start_from(model, spec, Path(config["init_from"]))]
    fixed_inputs = prepared.store.inputs is not None and not data.train.augment  # a Dataset may draw at random
    if fixed_inputs and not criterion.takes_inputs and (features := getattr(model, "frozen_features", None)):
        data.train, data.val, data.test = (split.through(features) for split in (data.train, data.val, data.test))

    if ranks.COUNT > 1 and device.where.type == "cuda":  # torch has no such layer for the CPU
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    if not ranks.FIRST:  # the ranks share their first weights, but not their dropout masks
        seed_everything(hash((config["seed"], ranks.RANK)) % 2**32)

    named = [*model.named_parameters(), *criterion.named_parameters("criterion")]
    optimizer = make_optimizer(config["optimizer"], parameter_groups(named, trainer.param_groups))
    schedule = make_schedule(config, optimizer, steps_per_epoch=math.ceil(len(data.train) / trainer.accumulate))
    average, progress = Average(model, trainer.ema_decay), Progress(trainer, monitor)
    return State(model, criterion, optimizer, schedule, average, progress, device, spec), data
