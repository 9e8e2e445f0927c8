"""Config to objects, in the order they are made. What only the data knows is supplied here, so nobody types it."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from hydra.utils import instantiate
from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau

from plainloop.base import ranks
from plainloop.base.errors import UserError, suggest
from plainloop.base.imports import quick_imports
from plainloop.base.randomness import seed_everything
from plainloop.base.settings import Trainer
from plainloop.config.checks import SUPPLIED, loss_key, loss_takes_weight, node_of, scheduler_interval
from plainloop.config.defaults import UNSET, Config
from plainloop.config.instantiate import arguments, build, derives_from, is_node, target_of, targets_in
from plainloop.data.pipeline.batches import Data
from plainloop.data.pipeline.prepare import Prepared
from plainloop.data.pipeline.stores import DatasetStore
from plainloop.data.spec import Spec
from plainloop.device import Device, without_tf32
from plainloop.losses import ScalarLoss, class_weights, is_plain_cross_entropy
from plainloop.optim import WarmupScheduler, parameter_groups
from plainloop.runs.progress import Progress
from plainloop.runs.scores import keeping_modes
from plainloop.runs.state import State
from plainloop.setup.data import class_counts, make_data
from plainloop.setup.init_from import start_from
from plainloop.setup.probe import probe


def build_state(
    config: Config,
    trainer: Trainer,
    prepared: Prepared,
    spec: Spec,
    device: Device,
    loop_uses: Collection[str],
    fresh: bool,
) -> State:
    """`loop_uses` names the arguments that the loop reads. `fresh` is false if a checkpoint is about to be loaded."""
    data = make_data(config, prepared, spec, device)

    seed_everything(config["seed"])
    model = device.place(make_model(config["model"], spec, fresh and not config["init_from"]))
    criterion = device.place(make_criterion(config, prepared, spec, fresh))
    scorable = probe(model, criterion, data.train, loss_key(config, "class_dim"), "criterion" not in loop_uses)
    if fresh and config["init_from"]:
        data.notes.append(start_from(model, spec, Path(config["init_from"]), config["init_layers"]))
    if len(spec.input_shape) != 2:  # over a sequence, even a small layer runs at each position
        device.limit_threads_for(model, data.train.batch_size, on_dataset=isinstance(data.train.store, DatasetStore))
    if spec.per_element and config["augment"].get("crop_padding") and not config["augment"].get("reflect"):
        data.notes.append(f"Cropping pads a mask with the label {spec.ignore_index}, which the loss must skip")
    has_features = precompute_frozen_features(model, criterion, data, trainer)

    if not ranks.FIRST:  # the ranks share their first weights, but not their dropout masks
        seed_everything(hash((config["seed"], ranks.RANK)) % 2**32)
    device.compile(model)

    accumulate = int(config["trainer"]["accumulate"])
    progress = Progress(trainer, len(data.train.rows), batches_per_pass=len(data.train), accumulate=accumulate)
    optimizer = make_optimizer(config["optimizer"], model, criterion, spec, trainer, device)
    data.notes += freeze_modules_in_eval_mode(criterion)
    scheduler = make_scheduler(config, optimizer, progress, trainer)
    return State(data, model, criterion, optimizer, scheduler, device, progress, scorable, has_features)


def make_device(node: Config, spec: Spec, loop_uses: Collection[str]) -> Device:
    image_side = 0  # with which precision=auto is float32
    if spec.images and spec.task == "classification" and "device" in loop_uses:
        image_side = min(spec.input_shape[1:])
    return build("device", node, image_side=image_side)


def data_facts(spec: Spec, fresh: bool) -> dict[str, Any]:
    """What the constructor of a model, of a loss, or of an object in the loop's YAML file can ask for by name."""
    return {
        "input_shape": tuple(spec.input_shape),
        "num_features": math.prod(spec.input_shape),
        "num_classes": spec.num_outputs,
        "num_outputs": spec.num_outputs,
        "spec": spec,
        "fresh": fresh,  # false when stored weights are about to be loaded, so there is nothing to download
    }


def make_model(node: Config, spec: Spec, fresh: bool) -> nn.Module:
    return build("model", node, **data_facts(spec, fresh))


def make_criterion(config: Config, prepared: Prepared, spec: Spec, fresh: bool) -> ScalarLoss:
    node = node_of(config, "loss")
    facts = data_facts(spec, fresh)
    weight = config["loss"].get("weight")
    if weight is None:
        return ScalarLoss(build("loss", node, **facts), spec)

    if loss_takes_weight(config):
        if weight == "balanced":
            weight = class_weights(weight, class_counts(prepared, spec))
        elif isinstance(weight, list):
            weight = torch.tensor(weight, dtype=torch.float32)
        return ScalarLoss(build("loss", node, **facts, weight=weight), spec)

    loss = build("loss", node, **facts)
    if spec.per_element and not is_plain_cross_entropy(loss):
        raise UserError("Only this loss can weight its own tokens or pixels. Give its constructor a `weight` argument.")
    return ScalarLoss(loss, spec, class_weights(weight, class_counts(prepared, spec)))


def freeze_modules_in_eval_mode(criterion: ScalarLoss) -> list[str]:
    """A module that a loss keeps in eval mode, such as a teacher, is not trained. Returns a line for each."""
    notes = []
    for name, module in criterion.named_modules():
        if not module.training and any(parameter.requires_grad for parameter in module.parameters()):
            module.requires_grad_(False)
            notes.append(f"{name} is in eval mode: it stays so, and is not trained")
    return notes


def precompute_frozen_features(model: nn.Module, criterion: ScalarLoss, data: Data, trainer: Trainer) -> bool:
    """A frozen backbone gives an image the same features in every epoch, unless the image itself changes."""
    features = getattr(model, "frozen_features", None)
    images_change = data.train.augment is not None or isinstance(data.train.store, DatasetStore)
    if features is None or images_change or criterion.takes_inputs:
        return False
    with keeping_modes(model), without_tf32():
        model.eval()
        data.train = data.train.precomputed(features)
        data.val = data.val.precomputed(features)
        if trainer.test:
            data.test = data.test.precomputed(features)
    data.notes.append("The backbone is frozen: the loop gets its features, computed once, not images")
    return True


def make_optimizer(
    node: Config, model: nn.Module, criterion: nn.Module, spec: Spec, trainer: Trainer, device: Device
) -> Optimizer:
    named_parameters = [*model.named_parameters(), *criterion.named_parameters("criterion")]
    groups = parameter_groups(named_parameters, trainer.param_groups)
    supplied: dict[str, Any] = {"params": groups, "model": model, "num_outputs": spec.num_outputs}
    if target_of("optimizer", node) in (SGD, Adam, AdamW) and not node.get("dampening"):
        supplied["fused"] = device.can_fuse_optimizers
    with refusing_bad_values("optimizer"), quick_imports():  # the first optimizer imports torch's compiler
        optimizer = build("optimizer", node, **supplied)

    for rule in trainer.param_groups:
        for key in rule:
            if key != "match" and key not in optimizer.defaults:
                raise UserError(f"trainer.param_groups: the optimizer has no {key}. {suggest(key, optimizer.defaults)}")
    return optimizer


def make_scheduler(config: Config, optimizer: Optimizer, progress: Progress, trainer: Trainer) -> WarmupScheduler:
    interval = scheduler_interval(config)
    moves = progress.total_steps if interval == "step" else progress.total_passes
    make = partial(make_torch_scheduler, node_of(config, "scheduler"), optimizer, moves, trainer)
    return WarmupScheduler(optimizer, make, interval, round(trainer.warmup_epochs * progress.steps_per_pass))


def make_torch_scheduler(node: Config, optimizer: Optimizer, moves: int, trainer: Trainer) -> LRScheduler:
    """`moves` is how often it will be stepped."""
    supplied: dict[str, Any] = {
        "optimizer": optimizer,
        "T_max": moves,
        "total_steps": moves,
        "max_lr": [group.get("initial_lr", group["lr"]) for group in optimizer.param_groups],
    }
    if derives_from(target_of("scheduler", node), ReduceLROnPlateau):
        supplied["mode"] = trainer.monitor_mode

    if "schedulers" in node:  # SequentialLR gives each of these a stretch of the run, and ChainedScheduler all of it
        starts = [0, *node.get("milestones", [])]
        stretches = [end - start for start, end in zip(starts, [*starts[1:], moves])]
        if len(stretches) != len(node["schedulers"]):
            stretches = [moves] * len(node["schedulers"])
        supplied["schedulers"] = [
            make_torch_scheduler(inner, optimizer, stretch, trainer)
            for inner, stretch in zip(node["schedulers"], stretches)
        ]
        node = node | {"schedulers": None}

    if derives_from(target_of("scheduler", node), OneCycleLR):
        total_steps = moves if node.get("total_steps") in UNSET else node["total_steps"]
        rising_steps = node.get("pct_start", 0) * total_steps
        if rising_steps == 1:  # torch would divide by zero
            node = node | {"pct_start": node["pct_start"] * 0.999999}

    with refusing_bad_values("scheduler"):
        scheduler = build("scheduler", node, **supplied)
    if isinstance(scheduler, OneCycleLR) and scheduler.total_steps < moves:
        raise UserError(
            f"scheduler.total_steps={scheduler.total_steps} ends before the run does, which moves it {moves:,} times. "
            "Leave it out to fit the cycle to the run, or change scheduler.interval."
        )
    return scheduler


def make_loop_settings(config: Config, spec: Spec, fresh: bool) -> dict[str, Any]:
    """The keys of the loop's YAML file, with each nested `_target_` built."""
    node = node_of(config, "loop")
    settings = arguments("loop", target_of("loop", node), node, SUPPLIED["loop"])
    for key, value in settings.items():
        if is_node(value):
            settings[key] = build(f"loop.{key}", value, **data_facts(spec, fresh))
        elif any(targets_in(value)):
            settings[key] = instantiate(value, _convert_="all")
    return settings


@contextmanager
def refusing_bad_values(group: str) -> Iterator[None]:
    """Optimizers and schedulers check their own settings, and raise ValueError."""
    try:
        yield
    except ValueError as error:
        raise UserError(f"{group}: {str(error).rstrip('.')}. Change that setting.") from None
