"""An edit to the loop works or fails loudly. These checks stop the edits that would give a wrong result in silence."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from plainloop.base import ranks
from plainloop.base.errors import UserError
from plainloop.base.settings import Trainer
from plainloop.optim import parameters_of
from plainloop.runs.state import State, Weights
from plainloop.runs.unread import refuse_unread
from plainloop.runs.unsaved import UnsavedWatch, is_saved, parts_of, saved_addresses, saved_things


class Guards:
    def __init__(self, state: State, trainer: Trainer) -> None:
        self.state = state
        self.trainer = trainer
        self.loop_accumulates = False
        self.unsaved: UnsavedWatch | None = None
        self.group_counts: list[int] = []
        self.unadded_steps: WeakKeyDictionary[Optimizer, tuple[int, int]] = WeakKeyDictionary()  # where each began
        self.trained_at_first = set(parameters_of(state.optimizer))
        self.layout = _layout(state.model.state_dict())
        self.checked_first_step = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as hooks:
            hooks.enter_context(register_optimizer_step_pre_hook(self._before_optimizer_step))
            if self.state.has_features:
                hooks.enter_context(self.state.model.register_forward_pre_hook(self._require_unchanged_features))
            yield

    def at_start(self, loop_variables: Mapping[str, object]) -> None:
        state = self.state
        self.require_same_layers(state.model.state_dict())
        self._require_unfrozen_weights_trained()
        addresses = saved_addresses(state)
        for optimizer, name in state.optimizer_names.items():
            if not all(is_saved(parameter, addresses) for parameter in parameters_of(optimizer)):
                raise UserError(
                    f"{name.removeprefix('added/')} trains weights that no checkpoint would hold. "
                    'Add their module first: module = run.add("name", module).'
                )
        self.group_counts = [len(optimizer.param_groups) for optimizer in state.optimizer_names]
        self.unsaved = UnsavedWatch(state, loop_variables)
        state.loop_holds_copies = self.unsaved.holds_tensors

    def after_batch(self) -> None:
        state = self.state
        if state.unread_settings:
            if state.criterion.calls:
                state.unread_settings.pop("criterion", None)
            if state.optimizer in state.stepped:
                state.unread_settings.pop("optimizer", None)

    def after_logged_step(self) -> None:
        """The first step of a run is always logged."""
        self._require_equal_gradients()
        self.state.measured.clear()
        if not self.checked_first_step:
            self.checked_first_step = True
            self._require_everything_saved()
            self._refuse_unread("trainer.accumulate", "scaler")

    def require_same_layers(self, weights: Weights) -> None:
        changed = {name for name, _ in _layout(weights).items() ^ self.layout.items()}
        if changed:
            raise UserError(
                f"The loop has changed the model's layers ({', '.join(sorted(changed)[:4])}), so its weights could not "
                "be loaded again. Make that change in the model's constructor; after pruning, call prune.remove."
            )

    def before_saving(self) -> None:
        self._forget_settings_read()
        if self.group_counts != [len(optimizer.param_groups) for optimizer in self.state.optimizer_names]:
            raise UserError(
                "An optimizer has gained a parameter group, which a resumed run could not load. "
                "Call add_param_group before run.epochs(); parameters without a gradient are not changed."
            )

    def at_epoch_end(self, validated: bool) -> None:
        state = self.state
        self._require_everything_saved()
        self.unsaved = None  # one epoch has shown what the loop does
        self._require_unfrozen_weights_trained()
        if state.progress.left_early:
            return
        if validated:
            state.unread_settings.pop("validate", None)
        elif state.scheduler.watches_monitor and state.progress.epoch == 0:
            state.unread_settings["validate"] = state.unread_settings.get("scheduler", "The scheduler")
        self._require_scheduler_stepped()
        self._refuse_unread(*(reader for reader in state.unread_settings if reader.startswith("trainer.")))
        self._refuse_unread("autocast", "validate")

    def at_end(self) -> None:
        """A loop may use its optimizer or its criterion only in a later phase, so these are judged last."""
        self.require_same_layers(self.state.model.state_dict())
        self._refuse_unread("optimizer", "criterion")

    def _before_optimizer_step(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        """torch calls this before the step of any optimizer in the process."""
        state = self.state
        name = state.optimizer_names.get(optimizer)
        if name:
            state.stepped.append(optimizer)
            if state.logs_step and name not in state.measured:
                state.measured[name] = _rate_and_gradient_norm(optimizer)
            return
        for thing in saved_things(state):
            if not isinstance(thing, nn.Module) and optimizer in parts_of(thing):  # a wrapper's inner optimizer
                if isinstance(thing, Optimizer):
                    self._before_optimizer_step(thing, args, kwargs)
                return
        self._refuse_unless_temporary(optimizer)

    def _refuse_unless_temporary(self, optimizer: Optimizer) -> None:
        """One that lives within a batch, such as to find an adversarial input, has nothing to save."""
        progress = self.state.progress
        position = (progress.passes, progress.batch)
        has_lasted = self.unadded_steps.setdefault(optimizer, position) != position
        run_parameters = {parameter for module in self.state.modules().values() for parameter in module.parameters()}
        if has_lasted or not run_parameters.isdisjoint(parameters_of(optimizer)):
            raise UserError(
                f"An optimizer ({type(optimizer).__name__}) is stepping without having been added, so a resumed run "
                'would lose its state. Before run.epochs(), write: optimizer = run.add("name", optimizer).'
            )

    def _require_everything_saved(self) -> None:
        changed = self.unsaved.changed() if self.unsaved else []
        if changed:
            raise UserError(
                f"Training changes {changed[0]}, but no checkpoint holds it, so a resumed run would lose it. "
                'Before run.epochs(), give it to run.add("name", ...).'
            )

    def _require_equal_gradients(self) -> None:
        first, *others = ranks.gather(self.state.measured)
        for other in others:
            for name in first.keys() & other.keys():
                norm = first[name]["grad_norm"]
                if math.isfinite(norm) and not math.isclose(norm, other[name]["grad_norm"], rel_tol=1e-4):
                    message = (
                        "The ranks' gradients differ, so each would train a model of its own. Gradients are averaged "
                        "only if the loop calls `model(...)`, or what run.add returned, not their layers or methods."
                    )
                    if not self.state.device.find_unused_parameters:
                        message += " If a step leaves a parameter unused, drop device.find_unused_parameters=false."
                    raise UserError(message)

    def _require_unfrozen_weights_trained(self) -> None:
        state = self.state
        trained = {parameter for optimizer in state.optimizer_names for parameter in parameters_of(optimizer)}
        for name, parameter in state.model.named_parameters():
            if parameter.requires_grad and parameter not in trained and parameter not in self.trained_at_first:
                raise UserError(
                    f"{name} has been unfrozen or replaced, but it is in no optimizer, so it is not trained. Build "
                    "the model with that layer, unfrozen, and freeze it in the loop for as long as you need."
                )

    def _require_unchanged_features(self, model: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        if model.training and inputs[0].ndim == 2 and inputs[0] is not self.state.batch_features:
            raise UserError(
                "The loop changes its inputs, but with a frozen backbone those are features, not images. "
                "Add model.precompute=false."
            )

    def _require_scheduler_stepped(self) -> None:
        scheduler = self.state.scheduler
        steps = self.state.progress.step
        setting = self.state.unread_settings.pop("scheduler", None)
        follows_steps = scheduler.interval == "step" or scheduler.warmup_steps > 0
        if setting and follows_steps and not steps / 2 < scheduler.steps < 2 * steps:
            needs_steps = "trainer.warmup_epochs" if scheduler.warmup_steps else "scheduler.interval=step"
            raise UserError(
                f"With {setting}, the loop called scheduler.step() {scheduler.steps} times in {steps} steps, but "
                f"{needs_steps} needs a call after each. Move that line, or change that setting."
            )

    def _refuse_unread(self, *readers: str) -> None:
        self._forget_settings_read()
        refuse_unread(self.state.unread_settings, readers)

    def _forget_settings_read(self) -> None:
        state = self.state
        if not state.unread_settings:
            return
        read = {reader for reader in state.unread_settings if reader.startswith("trainer.")}
        read -= {f"trainer.{key}" for key in self.trainer.unread}
        if self.loop_accumulates:
            read.add("trainer.accumulate")
        if state.device.autocast_used:
            read.add("autocast")
        scalers = [thing for thing in saved_things(state) if isinstance(thing, GradScaler) and thing.is_enabled()]
        if any(scaler.state_dict() != GradScaler("cpu").state_dict() for scaler in scalers):  # update() changes it
            read.add("scaler")
        for reader in read:
            state.unread_settings.pop(reader, None)


def _layout(weights: Weights) -> dict[str, object]:
    return {name: getattr(value, "shape", None) for name, value in weights.items()}


def _rate_and_gradient_norm(optimizer: Optimizer) -> dict[str, float]:
    gradients = [parameter.grad for parameter in parameters_of(optimizer) if parameter.grad is not None]
    norm = torch.nn.utils.get_total_norm(gradients).item()
    scale = getattr(optimizer, "grad_scale", None)  # a GradScaler leaves it to a fused optimizer to divide by this
    if scale is not None:
        norm /= float(scale)
    return {"lr": float(optimizer.param_groups[0]["lr"]), "grad_norm": norm}
