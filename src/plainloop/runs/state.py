"""Everything that training changes, and the checkpoint that holds it."""

from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from plainloop.base import ranks
from plainloop.base.nested import are_equal
from plainloop.base.randomness import random_state, set_random_state
from plainloop.data.pipeline.batches import Data, TrainingBatch
from plainloop.device import Device
from plainloop.losses import ScalarLoss
from plainloop.optim import WarmupScheduler, parameters_of
from plainloop.runs.checkpoints import load_weights, storable_spec
from plainloop.runs.parallel import RankAveraged, synchronise_batch_norm
from plainloop.runs.progress import Progress
from plainloop.runs.switches import Switches, changed_switches, read_switches, set_switches
from plainloop.runs.values import LoggedValues

Checkpoint = dict[str, Any]
Weights = dict[str, Any]


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass
class State:
    data: Data
    model: nn.Module
    criterion: ScalarLoss
    optimizer: Optimizer
    scheduler: WarmupScheduler
    device: Device
    progress: Progress
    scorable: bool  # whether criterion(model(inputs), targets) works; for a generator it does not
    has_features: bool  # whether the batches hold a frozen backbone's features, in place of images
    values: LoggedValues = field(default_factory=LoggedValues)
    added: dict[str, Stateful] = field(default_factory=dict)  # by run.add
    stepped: list[Optimizer] = field(default_factory=list)  # the optimizers that stepped on the latest batch
    logs_step: bool = False  # whether this step gets a batch/ row
    measured: dict[str, dict[str, float]] = field(default_factory=dict)  # each optimizer's rate and gradient norm then
    batch_features: Tensor | None = None
    unread_settings: dict[str, str] = field(default_factory=dict)  # see unread.py
    switches_at_start: Switches = field(default_factory=dict)
    loop_holds_copies: bool = False  # of the first weights, perhaps, in a variable that it has not added
    parallel: list[RankAveraged] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.optimizer_names: dict[Optimizer, str] = {self.optimizer: "optimizer"}
        self.stored_spec = storable_spec(self.data.spec)  # once, since a wide table's is long

    def modules(self) -> dict[str, nn.Module]:
        added = {f"added/{name}": thing for name, thing in self.added.items() if isinstance(thing, nn.Module)}
        return {"model": self.model, "criterion": self.criterion} | added

    def add(self, name: str, thing: Stateful) -> None:
        self.added[name] = thing
        if isinstance(thing, Optimizer):
            self.optimizer_names.setdefault(thing, f"added/{name}")

    def across_ranks(self, module: nn.Module) -> nn.Module:
        """The module as the loop should call it: under torchrun, wrapped so that backward averages its gradients."""
        if ranks.COUNT == 1 or not any(parameter.requires_grad for parameter in module.parameters()):
            return module
        if self.device.where.type == "cuda":  # torch has no such layer for the CPU
            synchronise_batch_norm(module)
        self.parallel.append(RankAveraged(module, self.device.find_unused_parameters))
        return self.parallel[-1]

    def start_batch(self, batch: TrainingBatch) -> None:
        self.stepped.clear()
        self.criterion.calls.clear()
        if self.criterion.takes_inputs:
            self.criterion.batch_inputs = batch.inputs
        if batch.starts_step:
            self.logs_step = self.progress.step % self.progress.log_every_steps == 0
        if self.has_features:
            self.batch_features = batch.inputs
        for wrapper in self.parallel:
            wrapper.rank_share = batch.rank_share
            if wrapper.module in (self.model, self.criterion):  # an added module's optimizer may step on any batch
                wrapper.waits_for_step = not batch.ends_step

    def share_buffers(self) -> None:
        """Batch norm's statistics drift apart by rank. All go on with those of the first, which are the ones saved."""
        if ranks.COUNT > 1:
            ranks.copy_from_first(buffer for module in self.modules().values() for buffer in module.buffers())

    def _parts(self) -> dict[str, Stateful]:
        return {
            "criterion": self.criterion,
            "schedule": self.scheduler,
            "scaler": self.device.scaler,
            "progress": self.progress,
            "values": self.values,
        }

    def checkpoint(self, validated: Weights | None) -> Checkpoint:
        """`validated` are the weights that were just scored, such as an average. They are the ones to use later."""
        checkpoint: Checkpoint = {"model": self.model.state_dict()}
        if validated is not None and not are_equal(validated, checkpoint["model"]):
            checkpoint = {"model": validated, "unaveraged_model": checkpoint["model"]}
        checkpoint |= {name: part.state_dict() for name, part in self._parts().items()}
        checkpoint["optimizer"] = self.optimizer.state_dict()
        checkpoint["added"] = {name: thing.state_dict() for name, thing in self.added.items()}
        checkpoint["gradients"] = self._waiting_gradients()
        checkpoint["random"] = ranks.gather(random_state(self.device.where))
        checkpoint["switches"] = changed_switches(self.switches_at_start, read_switches(self.modules()))
        checkpoint["loop_holds_copies"] = self.loop_holds_copies
        checkpoint["unread_settings"] = self.unread_settings
        checkpoint["data"] = self.stored_spec
        return checkpoint

    def restore(self, checkpoint: Checkpoint) -> None:
        load_weights(self.model, checkpoint.get("unaveraged_model") or checkpoint["model"])
        for name, part in self._parts().items():
            part.load_state_dict(checkpoint[name])
        _restore(self.optimizer, checkpoint["optimizer"])
        for name, thing in self.added.items():
            if name in checkpoint["added"]:  # one that an accepted edit has brought in starts afresh
                _restore(thing, checkpoint["added"][name])
        for optimizer, name in self.optimizer_names.items():
            for parameter, gradient in zip(parameters_of(optimizer), checkpoint["gradients"].get(name, [])):
                parameter.grad = None if gradient is None else _laid_out_like(parameter, gradient)
        self.unread_settings = checkpoint["unread_settings"]
        set_switches(self.modules(), self.switches_at_start)
        set_switches(self.modules(), checkpoint["switches"])
        if len(checkpoint["random"]) > ranks.RANK:  # a rank that the run did not have before keeps its fresh seed
            set_random_state(checkpoint["random"][ranks.RANK], self.device.where)

    def _waiting_gradients(self) -> dict[str, list[Tensor | None]]:
        """A loop that steps an optimizer only every few batches may be summing gradients for it."""
        return {
            name: [parameter.grad for parameter in parameters_of(optimizer)]
            for optimizer, name in self.optimizer_names.items()
            if optimizer not in self.stepped
        }


def _restore(thing: Stateful, saved: Any) -> None:
    if not isinstance(thing, Optimizer):
        thing.load_state_dict(saved)
        return
    # Loading replaces the dicts of the parameter groups. The loop may hold one of them, to set its rate.
    groups = thing.param_groups
    for group, saved_group in zip(groups, saved["param_groups"]):
        if "fused" in group:  # that depends on the device, which may be another now
            saved_group["fused"] = group["fused"]
    thing.load_state_dict(saved)
    for group, loaded in zip(groups, thing.param_groups):
        group.update(loaded)
    thing.param_groups = groups

    for parameter in parameters_of(thing):
        state = thing.state.get(parameter, {})
        for name, value in state.items():
            if isinstance(value, Tensor) and value.shape == parameter.shape and value.ndim > 1:
                state[name] = _laid_out_like(parameter, value)


def _laid_out_like(parameter: Tensor, values: Tensor) -> Tensor:
    """Another device may have had another memory layout, and a fused optimizer would pair the wrong numbers."""
    if values.is_sparse:
        return values.to(parameter.device)
    return torch.empty_like(parameter, dtype=values.dtype).copy_(values)
