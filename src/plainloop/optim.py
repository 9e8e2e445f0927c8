"""What surrounds the optimizer: parameter groups, the learning-rate schedule and the weight average."""

import copy
import inspect
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from plainloop.base.errors import UserError


def parameter_groups(named: Iterable[tuple[str, nn.Parameter]], rules: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A group for each rule, after one for the parameters that no rule matches."""
    rest = {name: parameter for name, parameter in named if parameter.requires_grad}
    groups = []
    for rule in rules:
        names = [name for name in rest if fnmatchcase(name, str(rule.get("match")))]
        if not names:
            raise UserError(f"trainer.param_groups: {rule} needs a `match` for some of: {', '.join([*rest][:12])}.")
        groups.append({k: v for k, v in rule.items() if k != "match"} | {"params": [rest.pop(n) for n in names]})
    return [{"params": list(rest.values())}] * bool(rest) + groups


@cache
def lean(kind: type[Optimizer]) -> type[Optimizer]:
    """torch's optimizer without the wrappers that shield it from torch.compile, whose import takes over a second."""

    def zero_grad(self: Optimizer, set_to_none: bool = True) -> None:
        if not set_to_none:
            return kind.zero_grad(self, set_to_none)
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    bare = {name: inspect.unwrap(getattr(kind, name)) for name in ("add_param_group", "state_dict", "load_state_dict")}
    bare |= {"step": torch.no_grad()(inspect.unwrap(kind.step)), "zero_grad": zero_grad}
    return type(kind.__name__, (kind,), bare | {"__module__": kind.__module__})


def zero_momentum(optimizer: Optimizer) -> None:
    """Fused SGD leaves its buffers uninitialised if fp16 skips the first step, and fails on a late first gradient."""
    if not isinstance(optimizer, torch.optim.SGD):
        return
    for group in optimizer.param_groups:
        if group["fused"] and group["momentum"] and not group["dampening"]:
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def gradient_norm(optimizer: Optimizer, clip_norm: float | None) -> Tensor:
    """The norm before clipping. With `clip_norm`, the gradients are then scaled down to it."""
    parameters = [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
    if clip_norm:
        return nn.utils.clip_grad_norm_(parameters, clip_norm)
    return nn.utils.get_total_norm([p.grad for p in parameters])


class Schedule:
    """A torch scheduler, stepped each step or each epoch, times a linear warm-up."""

    def __init__(self, scheduler: LRScheduler, per_step: bool, warmup_steps: int) -> None:
        self.scheduler, self.per_step, self.warmup_steps = scheduler, per_step, warmup_steps
        self.steps = 0
        self.rates = [group["lr"] for group in scheduler.optimizer.param_groups]  # as they are without warm-up
        self._warm_up()

    def step(self) -> None:
        self.steps += 1
        if self.per_step:
            self._advance()
        elif self.steps <= self.warmup_steps:
            self._warm_up()

    def end_epoch(self, monitored: float | None) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self._advance(monitored)
        elif not self.per_step:
            self._advance()

    def _advance(self, *metric: Any) -> None:
        groups = self.scheduler.optimizer.param_groups
        for group, rate in zip(groups, self.rates):  # schedulers compute the next rate from the current one
            group["lr"] = rate
        self.scheduler.step(*metric)
        self.rates = [group["lr"] for group in groups]
        self._warm_up()

    def _warm_up(self) -> None:
        for group, rate in zip(self.scheduler.optimizer.param_groups, self.rates):
            group["lr"] = rate * min(1, (self.steps + 1) / max(1, self.warmup_steps))

    def state_dict(self) -> dict[str, Any]:
        return {"scheduler": self.scheduler.state_dict(), "steps": self.steps, "rates": self.rates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scheduler.load_state_dict(state["scheduler"])
        self.steps, self.rates = state["steps"], state["rates"]


class Average:
    """`model` is what gets validated and kept: a moving average of the trained model, or with no decay, itself."""

    def __init__(self, trained: nn.Module, decay: float | None) -> None:
        self.trained, self.decay = trained, decay
        self.model = copy.deepcopy(trained) if decay else trained

    @torch.no_grad()
    def update(self, step: int) -> None:
        if not self.decay:
            return
        decay = min(self.decay, step / (step + 9))  # or the random first weights would linger in a short run
        for mean, new in zip(*([*m.parameters(), *m.buffers()] for m in (self.model, self.trained))):
            if mean.is_floating_point():
                mean.lerp_(new, 1 - decay)
            else:
                mean.copy_(new)
