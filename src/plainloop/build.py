"""Config to objects. What only the data knows is supplied here, so that nobody types it."""

import inspect
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from plainloop.base import ranks
from plainloop.base.errors import UserError, suggest
from plainloop.config.checks import node_of, schedule_spans_run, trainer_of
from plainloop.config.instantiate import Config, build, target_of
from plainloop.data.pipeline.batches import Data
from plainloop.data.pipeline.prepare import Prepared
from plainloop.data.spec import Spec
from plainloop.device import Device, seed_everything
from plainloop.losses import Criterion, class_weights
from plainloop.optim import Average, Schedule, lean, parameter_groups, zero_momentum
from plainloop.runs.progress import Progress
from plainloop.runs.state import State
from plainloop.setup.data import make_data
from plainloop.setup.init_from import start_from
from plainloop.setup.probe import probe

FUSED = ("torch.optim.SGD", "torch.optim.Adam", "torch.optim.AdamW")


def make_device(node: Config, spec: Spec) -> Device:
    large_images = spec.images and min(spec.input_shape[1:]) >= 16
    return build("device", node, classifies_images=large_images and spec.task == "classification")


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
    fused = {"fused": True} if node["_target_"] in FUSED and not node.get("dampening") else {}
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
        data.train, data.val = data.train.through(features), data.val.through(features)
        data.test = data.test.through(features) if trainer.test else data.test
        data.notes = [*data.notes, "The backbone is frozen: the loop gets its features, computed once, not images"]

    if ranks.COUNT > 1 and device.where.type == "cuda":  # torch has no such layer for the CPU
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    if not ranks.FIRST:  # the ranks share their first weights, but not their dropout masks
        seed_everything(hash((config["seed"], ranks.RANK)) % 2**32)

    named = [*model.named_parameters(), *criterion.named_parameters("criterion")]
    optimizer = make_optimizer(config["optimizer"], parameter_groups(named, trainer.param_groups))
    schedule = make_schedule(config, optimizer, steps_per_epoch=math.ceil(len(data.train) / trainer.accumulate))
    zero_momentum(optimizer)
    average, progress = Average(model, trainer.ema_decay), Progress(trainer, monitor)
    return State(model, criterion, optimizer, schedule, average, progress, device, spec), data
