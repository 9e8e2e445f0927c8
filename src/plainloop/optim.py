"""What surrounds the optimizer: parameter groups, the learning-rate schedule and the weight average."""

import copy
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any, Literal

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ConstantLR, LRScheduler, ReduceLROnPlateau
from torch.optim.swa_utils import get_ema_multi_avg_fn

from plainloop.base.errors import UserError

Interval = Literal["step", "epoch"]


def parameters_of(optimizer: Optimizer) -> list[nn.Parameter]:
    """Everything that the optimizer trains: the model's parameters, and those of the loss if it has any."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def parameter_groups(named: Iterable[tuple[str, nn.Parameter]], rules: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A group for each rule of trainer.param_groups, after one for the parameters that no rule matches."""
    unmatched = {name: parameter for name, parameter in named if parameter.requires_grad}
    groups = []
    for rule in rules:
        names = [name for name in unmatched if fnmatchcase(name, str(rule.get("match")))]
        if not names:
            examples = ", ".join(list(unmatched)[:12])
            raise UserError(f"trainer.param_groups: {rule} needs a `match` for some of: {examples}.")
        group = {key: value for key, value in rule.items() if key != "match"}
        group["params"] = [unmatched.pop(name) for name in names]
        groups.append(group)
    if unmatched:
        groups.insert(0, {"params": list(unmatched.values())})
    return groups


def zero_momentum(optimizer: Optimizer) -> None:
    """Fused SGD leaves its buffers uninitialised if fp16 skips the first step, and fails on a late first gradient."""
    if not isinstance(optimizer, torch.optim.SGD):
        return
    for group in optimizer.param_groups:
        if group["fused"] and group["momentum"] and not group["dampening"]:
            for parameter in group["params"]:
                optimizer.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))


class WarmupScheduler:
    """A torch scheduler times a linear warm-up. Call `step()` after each optimizer step, whatever the interval.

    A rate that you set by hand stays: it ends that group's warm-up, and the schedule goes on from it in proportion.
    """

    def __init__(
        self, optimizer: Optimizer, make_scheduler: Callable[[], LRScheduler], interval: Interval, warmup_steps: int
    ) -> None:
        self.optimizer = optimizer
        self.make_scheduler = make_scheduler
        self.interval = interval
        self.warmup_steps = warmup_steps
        self.steps = 0
        self.set_by_hand: dict[int, dict[str, float]] = {}  # by group: the rate set, and the scheduled rate then
        self.initial_rates = self.get_last_lr()
        self._make()

    def step(self) -> None:
        if self.interval == "step" or self.steps < self.warmup_steps:
            self._notice_rates_set_by_hand()
            self.steps += 1
            if self.interval == "step":
                self._move()
            self._apply_rates()
        else:
            self.steps += 1

    def end_pass(self) -> None:
        """`run` calls this after each pass over the training split."""
        if self.interval == "epoch" and not self.watches_monitor:
            self._notice_rates_set_by_hand()
            self._move()
            self._apply_rates()

    def end_validation(self, monitored: float) -> None:
        """`run` calls this with each new value of trainer.monitor."""
        if self.watches_monitor:
            self._notice_rates_set_by_hand()
            self._move(monitored)
            self._apply_rates()

    @property
    def watches_monitor(self) -> bool:
        return isinstance(self.scheduler, ReduceLROnPlateau)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.scheduler, ConstantLR) and self.scheduler.factor == 1 and not self.warmup_steps

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def include_new_groups(self) -> None:
        """torch's schedulers count the groups once, so one that the loop adds needs a new scheduler."""
        if len(self.optimizer.param_groups) == len(self.scheduled_rates):
            return
        self._notice_rates_set_by_hand()
        for group, rate in zip(self.optimizer.param_groups, self.initial_rates):
            group["lr"] = rate
            group.pop("initial_lr", None)
        self._make()

    def _make(self) -> None:
        self.scheduler = self.make_scheduler()
        self.scheduled_rates = self.get_last_lr()  # as the scheduler alone would have them
        self._apply_rates()

    def _move(self, monitored: float | None = None) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.scheduled_rates):
            group["lr"] = rate  # many schedulers compute the next rate from the current one
        if isinstance(self.scheduler, ReduceLROnPlateau) and monitored is not None:
            self.scheduler.step(monitored)
        else:
            self.scheduler.step()
        self.scheduled_rates = self.get_last_lr()

    def _rate(self, index: int) -> float:
        scheduled = self.scheduled_rates[index]
        by_hand = self.set_by_hand.get(index)
        if by_hand is None:
            return scheduled * min(1, (self.steps + 1) / max(1, self.warmup_steps))
        if by_hand["scheduled"] == 0:
            return by_hand["rate"]
        return by_hand["rate"] * (scheduled / by_hand["scheduled"])

    def _notice_rates_set_by_hand(self) -> None:
        for index, scheduled in enumerate(self.scheduled_rates):
            rate = self.optimizer.param_groups[index]["lr"]
            if rate != self._rate(index):
                self.set_by_hand[index] = {"rate": rate, "scheduled": scheduled}

    def _apply_rates(self) -> None:
        for index in range(len(self.scheduled_rates)):
            self.optimizer.param_groups[index]["lr"] = self._rate(index)

    def state_dict(self) -> dict[str, Any]:
        return {
            "scheduler": self.scheduler.state_dict(),
            "steps": self.steps,
            "rates": self.scheduled_rates,
            "set_by_hand": self.set_by_hand,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scheduler.load_state_dict(state["scheduler"])
        self.steps = state["steps"]
        self.scheduled_rates = state["rates"]
        self.set_by_hand = state["set_by_hand"]

    def __str__(self) -> str:
        interval = "validation" if self.watches_monitor else self.interval
        text = f"{type(self.scheduler).__name__}, moved each {interval}"
        if self.warmup_steps:
            text += f", with {self.warmup_steps:,} steps of warm-up"
        return text


class WeightAverage:
    """`model` is a copy of the trained model that holds an exponential moving average of its weights."""

    def __init__(self, trained: nn.Module, decay: float) -> None:
        self.trained = trained
        self.decay = decay
        self.model = copy.deepcopy(trained)

    @torch.no_grad()
    def update(self, step: int) -> None:
        decay = min(self.decay, (step + 1) / (step + 10))  # or the random first weights would linger in a short run
        means = [*self.model.parameters(), *self.model.buffers()]
        values = [*self.trained.parameters(), *self.trained.buffers()]
        float_means = []
        float_values = []
        for mean, value in zip(means, values):
            if mean.is_floating_point():
                float_means.append(mean)
                float_values.append(value)
            else:
                mean.copy_(value)
        move_towards = get_ema_multi_avg_fn(decay)  # on a GPU, one kernel for all the tensors
        move_towards(float_means, float_values, step)

    def state_dict(self) -> dict[str, Any]:
        return self.model.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state)
