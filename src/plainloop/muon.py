"""Muon for a model's hidden matrices and convolution kernels, and AdamW for the rest, as one optimizer.

Muon (Jordan et al., 2024) replaces a matrix's momentum with the nearest orthogonal matrix, so that rare directions get
as large a step as common ones. Each step is scaled to the size of AdamW's (Liu et al., 2025), so one rate serves both.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from plainloop.base.settings import BelowOne, NonNegative, Positive

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # an odd quintic that drives singular values quickly to between 0.7 and 1.2
ITERATIONS = 4
ADAM_STEP_SIZE = 0.2  # the usual root mean square of AdamW's step, over its rate


class Muon(Optimizer):
    def __init__(
        self,
        params: Iterable[Any],
        model: nn.Module,
        lr: NonNegative = 0.01,
        momentum: BelowOne = 0.95,
        betas: Sequence[BelowOne] = (0.9, 0.99),
        eps: Positive = 1e-8,
        weight_decay: NonNegative = 0.0,
        num_outputs: int | None = None,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "betas": tuple(betas), "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults)
        layers = hidden_layers(model, num_outputs)
        self.matrices = {layer.weight for layer in layers if is_linear(layer)}
        self.kernels = {layer.weight for layer in layers if is_convolution(layer)}

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            others = []
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                if parameter in self.matrices or parameter in self.kernels:
                    by_shape[parameter.shape, parameter in self.kernels].append(parameter)
                else:
                    others.append(parameter)
            for parameters in by_shape.values():
                self._muon_step(parameters, group)
            self._adamw_step(others, group)
        return loss

    def _muon_step(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        """They have one shape, so that they can be made orthogonal in one batch."""
        directions = torch.stack([self._direction(parameter, group["momentum"]) for parameter in parameters])
        if parameters[0] in self.kernels:
            directions = directions.flatten(2)  # a row for each output channel

        step_size = group["lr"] * ADAM_STEP_SIZE * max(directions.shape[-2:]) ** 0.5
        for parameter, update in zip(parameters, orthogonalized(directions)):
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
            parameter.sub_(update.reshape(parameter.shape), alpha=step_size)

    def _direction(self, parameter: Tensor, momentum: float) -> Tensor:
        gradient = parameter.grad
        assert gradient is not None
        state = self.state[parameter]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        state["momentum_buffer"].lerp_(gradient, 1 - momentum)
        return gradient.lerp(state["momentum_buffer"], momentum)  # Nesterov's look ahead

    def _adamw_step(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states):
            if not state:
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
                state["step"] = torch.zeros(())
            state["step"] = state["step"].to(parameter.device)  # the fused kernel wants it there, even after a resume
        beta1, beta2 = group["betas"]
        adamw(
            params=parameters,
            grads=[parameter.grad for parameter in parameters if parameter.grad is not None],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )


def hidden_layers(model: nn.Module, num_outputs: int | None) -> list[nn.Module]:
    """All but the output layer, which is the last with the right number of outputs, or else the last of all."""
    layers = [layer for layer in model.modules() if is_linear(layer) or is_convolution(layer)]
    for layer in reversed(layers):
        width = layer.out_features if is_linear(layer) else layer.out_channels
        if width == num_outputs:
            layers.remove(layer)
            return layers
    return layers[:-1]


def is_linear(layer: nn.Module) -> bool:
    """Its weight is a matrix, or a stack of them."""
    return hasattr(layer, "out_features") and isinstance(getattr(layer, "weight", None), Tensor)


def is_convolution(layer: nn.Module) -> bool:
    return hasattr(layer, "out_channels") and isinstance(getattr(layer, "weight", None), Tensor)


def orthogonalized(matrices: Tensor) -> Tensor:
    """Each matrix with its singular values brought near 1, by a Newton-Schulz iteration.

    An iteration multiplies X by a polynomial of X Xᵀ. Those factors are small and square, so they are gathered first,
    and a wide matrix is multiplied only once.
    """
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalized(matrices.mT).mT
    x = matrices.reshape(-1, *matrices.shape[-2:])
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-12)
    a, b, c = NEWTON_SCHULZ
    gram = x @ x.mT
    product = None
    for iteration in range(ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        if iteration < ITERATIONS - 1:
            gram = factor @ gram @ factor
    return (product @ x).reshape(matrices.shape)
