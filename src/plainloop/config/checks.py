"""Refuse a bad config before any data is read, and read the keys that are plainloop's rather than a `_target_`'s."""

from dataclasses import fields
from typing import Any, Literal

from pydantic import PositiveInt
from torch import nn
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau

from plainloop import metrics
from plainloop.base.errors import UserError, suggest
from plainloop.base.settings import IGNORE_INDEX, NonNegative, Seed, Splitting, Task, Trainer
from plainloop.config.defaults import UNSET, Config, base_config
from plainloop.config.instantiate import arguments, checked, derives_from, is_node, named_parameters, target_of
from plainloop.losses import CROSS_ENTROPY_LOSSES, task_of
from plainloop.optim import Interval

DATA_FACTS = ("input_shape", "num_features", "num_classes", "num_outputs", "spec", "fresh")
SUPPLIED = {  # what a group's target can ask for by name
    "loop": ("run", "data", "model", "criterion", "optimizer", "scheduler", "device", "trainer"),
    "model": DATA_FACTS,
    "optimizer": ("params", "fused", "model", "num_outputs"),
    "loss": (*DATA_FACTS, "weight"),
    "device": ("image_side",),
    "data": ("task", "ignore_index", "trained_spec"),
    "scheduler": ("optimizer", "T_max", "total_steps", "max_lr", "mode"),
    "augment": ("spec",),
    "logger": ("folder", "run_id", "name", "config", "sweep"),
}
SPLITTING_KEYS = [field.name for field in fields(Splitting)]
LENGTH_ARGUMENTS = ("T_max", "total_steps")  # what torch's schedulers call the length of the run
WEIGHTS = Literal["balanced"] | list[NonNegative]


def check(config: Config) -> None:
    """Check every key and value, and replace `auto` in trainer.monitor and trainer.monitor_mode."""
    if config["resume"]:
        raise UserError("resume is read only from the command line. Type: plainloop train resume=RUN")
    for group, supplied in SUPPLIED.items():
        target = target_of(group, config.get(group))
        arguments(group, target, node_of(config, group), supplied, also_known=own_keys(config, group))
    for name, node in node_of(config, "loop").items():
        if is_node(node):
            arguments(f"loop.{name}", target_of(f"loop.{name}", node), node, DATA_FACTS)
    for name, node in config["metrics"].items():
        arguments(f"metrics.{name}", target_of(f"metrics.{name}", node), node | {"_partial_": True})

    config["seed"] = checked("seed", config["seed"], Seed)
    config["accept_code_change"] = checked("accept_code_change", config["accept_code_change"], bool)
    checked("init_from", config["init_from"], str | None)
    checked("init_layers", config["init_layers"], list[str] | dict[str, str] | None)
    if config["init_layers"] and not config["init_from"]:
        raise UserError("init_layers does nothing alone. Add init_from=RUN, the run to take those layers from.")
    checked("data.batch_size", config["data"]["batch_size"], PositiveInt)
    _check_loss(config)
    _check_scheduler(config)
    _check_folds(splitting_of(config))
    _choose_monitor(config)


def own_keys(config: Config, group: str) -> list[str]:
    """The keys of a group that plainloop reads, and does not pass to the `_target_`."""
    if group == "data":
        return ["batch_size", *SPLITTING_KEYS]
    if group == "scheduler":
        return ["interval"]
    if group == "loss":  # a loss with an argument of one of these names gets the key instead
        taken = named_parameters(target_of("loss", config["loss"]))
        return ["weight", *(key for key in ("task", "class_dim") if key not in taken)]
    return []


def node_of(config: Config, group: str) -> Config:
    """The part of a group's config that is meant for its `_target_`."""
    own = own_keys(config, group)
    node = {key: value for key, value in config[group].items() if key not in own}
    if group == "loop":  # `fit` may also name a group that the user has added, as with +model@teacher=cnn
        added = config.keys() - base_config().keys() - SUPPLIED.keys()
        node = {key: config[key] for key in named_parameters(target_of("loop", node)) if key in added} | node
    return node


def splitting_of(config: Config) -> Splitting:
    return Splitting(**arguments("data", Splitting, {key: config["data"][key] for key in SPLITTING_KEYS}))


def trainer_of(config: Config) -> Trainer:
    """A key that you add under `trainer` in conf/config.yaml arrives as it is, unless Trainer gives it a type."""
    untyped = base_config()["trainer"].keys() - named_parameters(Trainer).keys()
    typed = {key: value for key, value in config["trainer"].items() if key not in untyped}
    trainer = Trainer(**arguments("trainer", Trainer, typed, also_known=untyped))
    for key in untyped & config["trainer"].keys():
        trainer.unread[key] = config["trainer"][key]
    return trainer


def loss_key(config: Config, key: str) -> Any:
    """The value of `task` or `class_dim`, if it is meant for plainloop."""
    return config["loss"].get(key) if key in own_keys(config, "loss") else None


def task_in(config: Config) -> Task:
    return loss_key(config, "task") or task_of(target_of("loss", config["loss"]))


def ignore_index_in(config: Config) -> int:
    given = config["loss"].get("ignore_index")
    return IGNORE_INDEX if given is None else given


def loss_takes_weight(config: Config) -> bool:
    """Whether loss.weight is the loss's own argument. Otherwise plainloop applies it, as class weights."""
    target = target_of("loss", config["loss"])
    return "weight" in named_parameters(target) and not derives_from(target, CROSS_ENTROPY_LOSSES)


def scheduler_interval(config: Config) -> Interval:
    node = config["scheduler"]
    if node["interval"] != "auto":
        return node["interval"]
    if _needs_length(node) or derives_from(target_of("scheduler", node), (OneCycleLR, CyclicLR)):
        return "step"
    return "epoch"


def schedule_spans_run(node: Config) -> bool:
    """Whether the scheduler, or one inside it, is given the length of the run."""
    return _needs_length(node) or any(schedule_spans_run(inner) for inner in node.get("schedulers", []))


def _needs_length(node: Config) -> bool:
    parameters = named_parameters(target_of("scheduler", node))
    return any(name in parameters and node.get(name) in UNSET for name in LENGTH_ARGUMENTS)


def _check_loss(config: Config) -> None:
    checked("loss.task", task_in(config), Task)
    checked("loss.class_dim", loss_key(config, "class_dim"), Literal[1, -1] | None)
    checked("loss.ignore_index", ignore_index_in(config), int)
    keys = [key for key in node_of(config, "loss") if not key.startswith("_")]
    has_constructor = getattr(target_of("loss", config["loss"]), "__init__", None) is not nn.Module.__init__
    if keys and not has_constructor:  # nn.Module's own seems to take any argument
        raise UserError(f"loss.{keys[0]} is not a setting of this loss. Give it a constructor that takes {keys[0]}.")
    if not loss_takes_weight(config):
        checked("loss.weight", config["loss"].get("weight"), WEIGHTS | None)


def _check_scheduler(config: Config) -> None:
    checked("scheduler.interval", config["scheduler"]["interval"], Literal["auto", "step", "epoch"])
    is_plateau = derives_from(target_of("scheduler", config["scheduler"]), ReduceLROnPlateau)
    if is_plateau and scheduler_interval(config) == "step":
        raise UserError("This scheduler watches trainer.monitor, so it cannot move each step. Drop scheduler.interval.")


def _check_folds(splitting: Splitting) -> None:
    if splitting.fold is None:
        return
    if splitting.fold >= splitting.folds:
        raise UserError(f"data.fold={splitting.fold} does not exist: data.folds={splitting.folds}, counted from 0.")
    if splitting.test_size is not None:
        raise UserError("With data.fold, the held-out fold is the test split. Set data.test_size=null.")


def _choose_monitor(config: Config) -> None:
    """A loss or a loop may log names of its own, so an unknown name is refused only once the first epoch lacks it."""
    trainer = trainer_of(config)
    if trainer.monitor is None:
        return
    names = [*metrics.BY_TASK[task_in(config)], "loss", *config["metrics"]]
    known = [f"val/{name}" for name in names] + ["train/loss"]
    monitor = known[0] if trainer.monitor == "auto" else trainer.monitor
    split, _, name = monitor.partition("/")
    if split not in ("val", "train"):
        raise UserError(f"trainer.monitor={monitor} cannot pick the best epoch. Choose from: {', '.join(known)}.")

    mode = metrics.MODES.get(name) if trainer.monitor_mode == "auto" else trainer.monitor_mode
    if mode is None:
        question = f"Is a higher or a lower {monitor} better? Add trainer.monitor_mode=max or min."
        if monitor not in known:
            question += f" Or is it not a name of your own? {suggest(monitor, known)}"
        raise UserError(question)
    config["trainer"] |= {"monitor": monitor, "monitor_mode": mode}
