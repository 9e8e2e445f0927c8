"""A search's space: from the config to Optuna's distributions, and from Optuna's parameters back to overrides."""

import json
from typing import TYPE_CHECKING, Any

from plainloop.base.errors import UserError

if TYPE_CHECKING:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    Distribution = CategoricalDistribution | FloatDistribution | IntDistribution


def distribution(key: str, entry: list[Any] | dict[str, Any]) -> "Distribution":
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    try:
        if isinstance(entry, list):
            # Optuna cannot store a choice such as [256, 128], so each choice becomes its text.
            choices = [json.dumps(choice, separators=(",", ":")) for choice in entry]
            return CategoricalDistribution(choices)
        if isinstance(entry["low"], int) and isinstance(entry["high"], int):
            return IntDistribution(**entry)
        return FloatDistribution(**entry)
    except (TypeError, KeyError, ValueError) as error:
        raise UserError(f"search.space.{key} must be a list, or {{low, high}} with log or step: {error}") from None


def values_to_check(distribution: "Distribution") -> list[object]:
    """Every choice of a list, or both ends of a range."""
    from optuna.distributions import CategoricalDistribution

    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    return [distribution.low, distribution.high]


def as_overrides(params: dict[str, Any]) -> list[str]:
    overrides = []
    for key, value in params.items():
        if isinstance(value, float):
            rounded = float(f"{value:.4g}")  # four digits are plenty, and keep folder names readable
            overrides.append(f"{key}={rounded}")
        else:
            unquoted = str(value).strip('"')  # json.dumps put quotes around a choice such as adam
            overrides.append(f"{key}={unquoted}")
    return overrides
