"""A setting that was moved from its default, and that the loop never reads, stops the run.

Otherwise a sweep over trainer.clip_norm, with a loop that does not clip, would compare a run with itself.
"""

import dis
import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from typing import Any

from plainloop.base.errors import UserError
from plainloop.base.settings import RunSettings
from plainloop.config.checks import SUPPLIED, task_in
from plainloop.config.defaults import Config, default_choices, default_config, flatten
from plainloop.config.instantiate import named_parameters
from plainloop.config.job import Job

MENDS = {  # for what has to read a setting: what the loop must do
    "model": "use `model`",
    "criterion": "call `criterion`",
    "optimizer": "step `optimizer`",
    "scheduler": "call `scheduler.step()` after each optimizer step",
    "autocast": "run the model under `device.autocast()`",
    "scaler": "scale its loss and step through `device.scaler`",
    "validate": "call `run.validate` in each epoch",
    "trainer.accumulate": "step only when `run.ends_step`",
}


def moved_settings(job: Job) -> dict[str, str]:
    """For each thing that the loop has to read, the setting that says so, such as {"optimizer": "optimizer=adam"}."""
    config = job.config
    defaults = default_config(job.choices, job.config_dirs)
    trainer_changes = _changes(config, defaults, "trainer")
    moved = {}

    run_keys = {field.name for field in fields(RunSettings)}
    for key, setting in trainer_changes.items():
        if key not in run_keys:
            moved[f"trainer.{key}"] = setting
    for key, setting in _changes(config, defaults, "loop").items():
        if key != "_target_":
            moved[f"loop.{key}"] = setting

    readers = {
        "model": _group_changes(job, defaults, "model"),
        "criterion": _loss_changes(job, defaults),
        "scheduler": [*_group_changes(job, defaults, "scheduler"), trainer_changes.get("warmup_epochs")],
        "optimizer": [*_group_changes(job, defaults, "optimizer"), trainer_changes.get("param_groups")],
        "validate": [trainer_changes.get("patience")],
    }
    readers["optimizer"] += readers["scheduler"]  # the schedule is that optimizer's
    precision = config["device"].get("precision")
    if precision in ("bf16", "fp16"):
        readers["autocast"] = [f"device.precision={precision}"]
    if precision == "fp16":
        readers["scaler"] = readers["autocast"]
    for reader, settings in readers.items():
        if any(settings):
            moved[reader] = next(filter(None, settings))
    return moved


def _changes(config: Config, defaults: Config, group: str) -> dict[str, str]:
    """For each of the group's keys that is not at its default, KEY=VALUE."""
    default_values = flatten(defaults[group])
    changes = {}
    for path, value in flatten(config[group]).items():
        default = default_values.get(path)
        if value != default and "${" not in str(default):
            changes[path.partition(".")[0]] = f"{group}.{path}={value}"
    return changes


def _group_changes(job: Job, defaults: Config, group: str) -> list[str | None]:
    changes: list[str | None] = list(_changes(job.config, defaults, group).values())
    if job.choices.get(group) not in (None, default_choices()[group]):
        changes.insert(0, f"{group}={job.choices[group]}")
    return changes


def _loss_changes(job: Job, defaults: Config) -> list[str | None]:
    """A loss that does not classify has had an effect already: it decides how the targets are prepared."""
    if task_in(job.config) == "classification":
        return _group_changes(job, defaults, "loss")
    changes = _changes(job.config, defaults, "loss")
    return [setting for key, setting in changes.items() if key not in ("_target_", "task")]


def arguments_read(fit: Callable[..., Any]) -> set[str]:
    """The arguments that the loop's code reads: it names them, and does not overwrite them first."""
    names = set(named_parameters(fit))
    function = inspect.unwrap(fit)
    if not inspect.isfunction(function):
        return names
    read = set(function.__code__.co_cellvars)  # those that an inner function uses
    overwritten: set[str] = set()
    for instruction in dis.get_instructions(function):
        if instruction.opcode not in dis.haslocal:
            continue
        variables = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
        if instruction.opname == "STORE_FAST":
            overwritten.update(variables)
        else:
            read.update(set(variables) - overwritten)
    return names & read


def refuse_unreadable(moved: dict[str, str], config: Config, fit: Callable[..., Any]) -> None:
    """Before any data is read: refuse a setting that reaches the loop through an argument that it does not read."""
    read = arguments_read(fit)
    supplied = (read & set(SUPPLIED["loop"])) - config["loop"].keys()
    unreadable = []
    for reader in moved:
        group, _, key = reader.partition(".")
        if group == "loop":
            is_readable = key in read or key not in named_parameters(fit)  # **kwargs takes the latter
        elif reader in ("autocast", "scaler"):
            is_readable = "device" in supplied
        else:
            is_readable = group in supplied or reader in ("validate", "trainer.accumulate")
        if not is_readable:
            unreadable.append(reader)
    refuse_unread(moved, unreadable)


def refuse_ignored_epochs(job: Job) -> None:
    """An experiment or a stored run may set trainer.max_steps without the user knowing."""
    typed = {override.partition("=")[0].lstrip("+") for override in job.overrides}
    max_steps = job.config["trainer"]["max_steps"]
    if max_steps and "trainer.epochs" in typed and "trainer.max_steps" not in typed:
        raise UserError(
            f"trainer.epochs has no effect, because trainer.max_steps is {max_steps}. "
            "Change that instead, or add trainer.max_steps=null."
        )


def refuse_unread(moved: dict[str, str], readers: Collection[str]) -> None:
    for reader, setting in moved.items():
        if reader in readers:
            mend = MENDS.get(reader, f"read `{reader.removeprefix('loop.')}`")
            raise UserError(
                f"{setting} has no effect, because the loop does not {mend}. Add that, or drop the setting."
            )
