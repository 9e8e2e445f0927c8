"""The keys of conf/config.yaml with their allowed values. That file says what each one does."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Probability = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Task = Literal["classification", "regression", "multilabel", "other"]
IGNORE_INDEX = -100  # torch's default for a target that does not count


@dataclass
class RunSettings:
    """The keys under `trainer` that work with any loop, because `run` applies them."""

    epochs: PositiveInt | Literal["auto"]
    max_steps: PositiveInt | None
    val_every_steps: PositiveInt | None
    monitor: str | None
    monitor_mode: Literal["auto", "min", "max"]
    patience: PositiveInt | None
    stop_at_loss: float | None
    warmup_epochs: NonNegative
    param_groups: list[dict[str, Any]]
    log_every_steps: PositiveInt
    full_train_loss: bool
    checkpoint_minutes: Positive
    test: bool
    max_batches: PositiveInt | None
    overfit: bool
    detect_anomaly: bool
    profile: bool


@dataclass
class Trainer(RunSettings):
    """The `trainer` that a loop is handed. These keys, and any that you add, work only if your code reads them."""

    clip_norm: Positive | None
    accumulate: PositiveInt
    ema_decay: BelowOne | None

    def __post_init__(self) -> None:
        self.unread: dict[str, Any] = {}
        for key in {field.name for field in fields(Trainer)} - {field.name for field in fields(RunSettings)}:
            self.unread[key] = getattr(self, key)
            delattr(self, key)

    def __getattr__(self, key: str) -> Any:
        """Such a key waits in `unread` until it is first read, so that one which never is can stop the run."""
        if key == "unread" or key not in self.unread:
            raise AttributeError(f"trainer has no key {key}. Add it under `trainer` in conf/config.yaml.")
        setattr(self, key, self.unread.pop(key))
        return getattr(self, key)


@dataclass(frozen=True)
class Splitting:
    val_size: NonNegativeInt | BelowOne | None
    test_size: NonNegativeInt | BelowOne | None
    split_seed: Seed
    folds: Annotated[int, Field(ge=2)]
    fold: NonNegativeInt | None
    normalize: bool
    train_size: PositiveInt | Fraction | None = None
