"""Everything that training changes. Its `state_dict` is a checkpoint."""

import random
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from plainloop.base import ranks
from plainloop.data.spec import Spec
from plainloop.device import Device
from plainloop.optim import Average, Schedule
from plainloop.runs.progress import Progress


@dataclass
class State:
    model: nn.Module
    criterion: nn.Module
    optimizer: torch.optim.Optimizer
    schedule: Schedule
    average: Average
    progress: Progress
    device: Device
    spec: Spec

    def _parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("criterion", "optimizer", "schedule", "progress")}
        parts |= {"model": self.average.model, "scaler": self.device.scaler, "random": Generators(self.device.where)}
        return parts if self.average.model is self.model else parts | {"unaveraged_model": self.model}

    def state_dict(self) -> dict[str, Any]:
        checkpoint = {name: part.state_dict() for name, part in self._parts().items()}
        return self.device.to_host(checkpoint) | {"data": asdict(self.spec)}

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(checkpoint[name])

    def load_weights(self, checkpoint: dict[str, Any]) -> None:
        """Only what scoring needs."""
        for name in ("model", "criterion"):
            self._parts()[name].load_state_dict(checkpoint[name])


@dataclass
class Generators:
    """Each rank's global random generators, in types that `torch.load(weights_only=True)` accepts."""

    where: torch.device

    def state_dict(self) -> list[dict[str, Any]]:
        version, words, gauss = random.getstate()
        name, keys, *rest = np.random.get_state()
        state = {"python": (version, torch.tensor(words), gauss), "numpy": (name, torch.tensor(np.int64(keys)), *rest)}
        if self.where.type != "cpu":
            state[self.where.type] = torch.get_device_module(self.where).get_rng_state()
        return ranks.gather(state | {"cpu": torch.get_rng_state()})

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        if len(states) <= ranks.RANK:  # a rank that the run did not have before keeps its fresh seed
            return
        state = states[ranks.RANK]
        version, words, gauss = state["python"]
        name, keys, *rest = state["numpy"]
        random.setstate((version, tuple(words.tolist()), gauss))
        np.random.set_state((name, keys.numpy(), *rest))
        torch.set_rng_state(state["cpu"])
        if self.where.type != "cpu" and self.where.type in state:
            torch.get_device_module(self.where).set_rng_state(state[self.where.type])
