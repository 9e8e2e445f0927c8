"""The keys of conf/config.yaml with their allowed values. That file says what each one does."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Probability = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Task = Literal["classification", "regression", "multilabel", "other"]


@dataclass
class Trainer:
    epochs: PositiveInt
    monitor: str
    monitor_mode: Literal["auto", "min", "max"]
    patience: PositiveInt | None
    stop_at_loss: float | None
    warmup_epochs: NonNegative
    clip_norm: Positive | None
    accumulate: PositiveInt
    ema_decay: BelowOne | None
    param_groups: list[dict[str, Any]]
    log_every_steps: PositiveInt
    full_train_loss: bool
    checkpoint_minutes: Positive
    test: bool
    max_batches: PositiveInt | None
    overfit: bool
    detect_anomaly: bool
    profile: bool


@dataclass(frozen=True)
class Splitting:
    val_size: NonNegativeInt | BelowOne | None
    test_size: NonNegativeInt | BelowOne | None
    split_seed: Seed
    folds: Annotated[int, Field(ge=2)]
    fold: NonNegativeInt | None
    normalize: bool
