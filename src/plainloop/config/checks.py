"""Refuse a bad config before any data is read."""

import inspect
from dataclasses import fields
from typing import Any, Literal

from pydantic import PositiveInt

from plainloop import metrics
from plainloop.base.errors import UserError
from plainloop.base.settings import NonNegative, Seed, Splitting, Trainer
from plainloop.config.instantiate import UNSET, Config, arguments, checked, target_of
from plainloop.losses import task_of

SUPPLIED = {  # what a group's target can ask for by name; assemble.py supplies it
    "model": ("input_shape", "num_features", "num_classes", "num_outputs", "spec", "fresh"),
    "optimizer": ("params", "fused"),
    "loss": ("num_classes", "num_outputs"),
    "device": ("classifies_images",),
    "data": ("task",),
    "scheduler": ("optimizer", "T_max", "total_steps", "max_lr", "mode"),
    "augment": ("spec",),
    "logger": ("folder", "run_id", "name", "config", "sweep"),
}
SPLITTING = [field.name for field in fields(Splitting)]
OURS = {"data": ["batch_size", *SPLITTING], "loss": ["weight"]}  # keys that plainloop reads, not the target


def node_of(config: Config, group: str) -> Config:
    """The part of a group's config that is meant for its `_target_`."""
    return {key: value for key, value in config[group].items() if key not in OURS.get(group, ())}


def splitting_of(config: Config) -> Splitting:
    return Splitting(**arguments("data", Splitting, {key: config["data"][key] for key in SPLITTING}))


def trainer_of(config: Config) -> Trainer:
    return Trainer(**arguments("trainer", Trainer, config["trainer"]))


def schedule_spans_run(config: Config) -> bool:
    """Whether the scheduler is given the run's length. It then steps each optimizer step, not each epoch."""
    parameters = inspect.signature(target_of("scheduler", config["scheduler"])).parameters
    return any(key in parameters and config["scheduler"].get(key) in UNSET for key in ("T_max", "total_steps"))


def check(config: Config) -> None:
    """Check every key and value, and replace `auto` in trainer.monitor and trainer.monitor_mode."""
    if config["resume"]:
        raise UserError("resume is read only from the command line. Type: plainloop train resume=RUN")
    for group, supplied in SUPPLIED.items():
        target = target_of(group, config.get(group))
        arguments(group, target, node_of(config, group), supplied, also_known=OURS.get(group, ()))
    for name, node in config["metrics"].items():
        arguments(f"metrics.{name}", target_of(f"metrics.{name}", node), node | {"_partial_": True})
    kinds: dict[str, Any] = {"seed": Seed, "accept_code_change": bool, "init_from": str | None}
    for key, kind in kinds.items():
        config[key] = checked(key, config[key], kind)
    checked("data.batch_size", config["data"]["batch_size"], PositiveInt)
    checked("loss.weight", config["loss"].get("weight"), Literal["balanced"] | list[NonNegative] | None)
    splitting, trainer = splitting_of(config), trainer_of(config)
    if splitting.fold is not None and splitting.fold >= splitting.folds:
        raise UserError(f"data.fold={splitting.fold} does not exist: data.folds={splitting.folds}, counted from 0.")
    if splitting.fold is not None and splitting.test_size is not None:
        raise UserError("With data.fold, the held-out fold is the test split. Set data.test_size=null.")

    names = [*metrics.BY_TASK[task_of(target_of("loss", config["loss"]))], "loss"]
    monitor = f"val/{names[0]}" if trainer.monitor == "auto" else trainer.monitor
    split, _, name = monitor.partition("/")
    own_parts = not config["loss"]["_target_"].startswith(("torch.", "plainloop."))
    known = [f"val/{name}" for name in [*names, *config["metrics"]]] + ["train/loss"]
    if monitor not in known + ["train/full_loss"] * trainer.full_train_loss and not (own_parts and split == "val"):
        raise UserError(f"trainer.monitor={monitor} cannot pick the best epoch. Choose from: {', '.join(known)}.")
    mode = metrics.MODES.get(name) if trainer.monitor_mode == "auto" else trainer.monitor_mode
    if not mode:
        raise UserError(f"Is a higher or a lower {monitor} better? Add trainer.monitor_mode=max or min.")
    config["trainer"] |= {"monitor": monitor, "monitor_mode": mode}
