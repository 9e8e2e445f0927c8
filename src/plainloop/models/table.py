"""A model for tables: a few small networks, trained side by side and averaged. It returns logits, or numbers.

Three things let it do what trees do well:
- Each number is spread over bins between its quantiles, so that a sharp threshold is as easy to learn as a line
  (Gorishniy et al., 2022).
- The columns share a fixed total of gain, and training adds noise after it. A column is heard only by taking gain from
  the others, so useless ones fade into the noise.
- The members see different rows and different amounts of noise, and so err differently, as in TabM
  (Gorishniy et al., 2025).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.base.settings import BelowOne, NonNegative
from plainloop.data.spec import Spec
from plainloop.data.table.features import NumberInput, inputs_of

EMBEDDED_IN_ALL = 500  # so each number of a wide table gets a smaller embedding
GAIN_SPEED = 6  # the gains have far to go, so a step moves them this much further than it moves a weight


class TableNet(nn.Module):
    number_features: Tensor
    flag_features: Tensor
    column_of_input: Tensor
    noise: Tensor
    log_prior: Tensor

    def __init__(
        self,
        spec: Spec,
        members: PositiveInt = 4,
        hidden: Sequence[PositiveInt] = (64, 64),
        embedding_size: PositiveInt = 4,
        noise: NonNegative = 0.2,
        dropout: BelowOne = 0.0,
        max_columns: PositiveInt | None = None,
    ) -> None:
        super().__init__()
        if spec.table is None:
            raise UserError("model=table needs data=table. For other data, choose another, such as model=mlp.")
        if spec.read_rule == 1:
            raise UserError("That run's model is not model=table. Add model=mlp, or whichever it was.")
        self.members = members
        self.classifies = spec.task == "classification"

        self.all_columns = len(spec.table["columns"])
        if max_columns is None:  # among more columns than rows, too many would fit the rows by chance
            max_columns = min(max(spec.table["training_rows"], 100), 1000)
        relevance = torch.tensor(spec.table["relevance"])
        used = relevance.argsort(descending=True, stable=True)[:max_columns].tolist()
        numbers, flags = features_of(spec, used)
        self.register_buffer("number_features", as_indices([number.index for number in numbers]), persistent=False)
        self.register_buffer("flag_features", as_indices([flag.index for flag in flags]), persistent=False)

        embedding_size = max(1, min(embedding_size, EMBEDDED_IN_ALL // max(1, len(numbers))))
        self.embedding = BinEmbedding(normalised_quantiles(numbers, spec), members, embedding_size)
        column_of_input = [number.column for number in numbers for _ in range(embedding_size)]
        column_of_input += [flag.column for flag in flags]
        self.register_buffer("column_of_input", as_indices(column_of_input), persistent=False)
        deviations = noise * torch.logspace(0, -3, members, base=2)  # down to an eighth: no one level suits every table
        self.register_buffer("noise", deviations[:, None, None], persistent=False)
        self.log_gain = nn.Parameter(torch.zeros(members, 1, len(used)))
        log_prior = torch.zeros(len(used))
        if len(used) < self.all_columns:
            # The best of many columns look telling by chance, so each one's gain starts from its odds of being real.
            log_prior = F.logsigmoid(relevance[used] / 2 - math.log(self.all_columns))
        self.register_buffer("log_prior", log_prior)

        self.layers = nn.Sequential()
        in_features = len(column_of_input)
        for i, out_features in enumerate(hidden, start=1):
            self.layers.add_module(f"linear{i}", MemberLinear(members, in_features, out_features))
            self.layers.add_module(f"activation{i}", nn.ReLU())
            if dropout:
                self.layers.add_module(f"dropout{i}", nn.Dropout(dropout))
            in_features = out_features
        self.head = MemberLinear(members, in_features, spec.num_outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        """In training, each member predicts a share of the rows, so any loss trains the members independently."""
        if self.training:
            rows = inputs.shape[0]
            padded = F.pad(inputs, (0, 0, 0, -rows % self.members))
            outputs = self.each_member(padded.unflatten(0, (self.members, -1)))
            return outputs.flatten(0, 1)[:rows]

        outputs = self.each_member(inputs.expand(self.members, -1, -1))
        if self.classifies:
            return outputs.log_softmax(dim=2).logsumexp(dim=0)  # logits of the mean probabilities
        return outputs.mean(dim=0)

    def each_member(self, inputs: Tensor) -> Tensor:
        """From (members, rows, features) to (members, rows, outputs)."""
        embedded = self.embedding(inputs.index_select(2, self.number_features))
        x = torch.cat([embedded, inputs.index_select(2, self.flag_features)], dim=2)

        log_gain = (self.log_prior + GAIN_SPEED * self.log_gain).index_select(2, self.column_of_input)
        gain = log_gain.softmax(dim=2) * x.shape[2]  # it averages 1, so a category of many values pays for each
        x = x * gain
        if self.training:
            x = x + self.noise * torch.empty_like(x).uniform_(-(3**0.5), 3**0.5)  # quicker to draw than normal noise
        return self.head(self.layers(x))

    def extra_repr(self) -> str:
        if len(self.log_prior) == self.all_columns:
            return ""
        return f"reads the {len(self.log_prior):,} most telling of {self.all_columns:,} columns; see model.max_columns"


class BinEmbedding(nn.Module):
    """A learned vector for each number: a piecewise-linear function of it, with a bend at each quantile."""

    starts: Tensor
    slopes: Tensor
    mean_fill: Tensor
    median: Tensor
    spread: Tensor

    def __init__(self, quantiles: Tensor, members: int, size: int) -> None:
        """`quantiles` has a row for each number."""
        super().__init__()
        numbers, bins = quantiles[:, 1:].shape
        widths = quantiles.diff(dim=1)
        is_used = widths > 1e-9  # a common value is several quantiles, with empty bins between them
        self.register_buffer("starts", quantiles[:, None, :-1].contiguous())
        self.register_buffer("slopes", torch.where(is_used, 1 / widths, 0)[:, None])
        self.register_buffer("mean_fill", self.fill(quantiles).mean(dim=1, keepdim=True))

        quartile_range = quantiles[:, bins - bins // 4] - quantiles[:, bins // 4]
        half_range = (quantiles[:, -1] - quantiles[:, 0]) / 2
        spread = torch.where(quartile_range > 1e-9, quartile_range, half_range)
        self.register_buffer("median", quantiles[:, bins // 2, None].contiguous())
        self.register_buffer("spread", spread[:, None].clamp(min=1e-9))

        used_bins = is_used.sum(dim=1).clamp(min=1)[:, None, None]
        self.bin_weight = nn.Parameter(0.1 * torch.randn(members, numbers, bins, size) / used_bins.sqrt())
        self.line_weight = nn.Parameter(0.5 * torch.randn(members, numbers, 1, size))

    def fill(self, values: Tensor) -> Tensor:
        """How much of each bin lies below a value, from 0 to 1. `values` ends in (numbers, rows)."""
        return (values[..., None] - self.starts).mul_(self.slopes).clamp_(0, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        """From (members, rows, numbers) to (members, rows, numbers * size)."""
        values = inputs.mT.contiguous()
        scaled = (values - self.median) / self.spread
        softly_clipped = scaled / (1 + (scaled / 3) ** 2).sqrt()  # it still grows beyond the last bin
        embedded = (self.fill(values) - self.mean_fill) @ self.bin_weight
        embedded = embedded + softly_clipped[..., None] * self.line_weight
        return embedded.transpose(1, 2).flatten(2)


class MemberLinear(nn.Module):
    """An nn.Linear for each member, computed as one batched product."""

    def __init__(self, members: int, in_features: int, out_features: int) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        bound = in_features**-0.5
        self.weight = nn.Parameter(torch.empty(members, out_features, in_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, out_features).uniform_(-bound, bound))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight.mT)

    def extra_repr(self) -> str:
        return f"{len(self.weight)} x {self.in_features} to {self.out_features}"


@dataclass
class Feature:
    index: int  # among the model's inputs
    column: int  # among the columns that it uses
    quantiles: list[float]


def features_of(spec: Spec, used: list[int]) -> tuple[list[Feature], list[Feature]]:
    """The numbers, and the flags. A category has a flag for each value, and a number may have one for empty cells."""
    place_of = {position: place for place, position in enumerate(used)}
    numbers = []
    flags = []
    start = 0
    for position, column in enumerate(inputs_of(spec.table or {})):
        indices = list(range(start, start + column.width))
        start += column.width
        if position not in place_of:
            continue
        if isinstance(column, NumberInput):
            numbers.append(Feature(indices.pop(0), place_of[position], column.quantiles))
        flags += [Feature(index, place_of[position], quantiles=[]) for index in indices]
    return numbers, flags


def as_indices(values: list[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.long)


def normalised_quantiles(numbers: list[Feature], spec: Spec) -> Tensor:
    """In the units that the model's inputs have."""
    if not numbers:
        return torch.zeros(0, 2)
    indices = [number.index for number in numbers]
    quantiles = torch.tensor([number.quantiles for number in numbers], dtype=torch.float64)
    mean = torch.tensor(spec.mean, dtype=torch.float64).expand(spec.input_shape)[indices, None]
    std = torch.tensor(spec.std, dtype=torch.float64).expand(spec.input_shape)[indices, None]
    return ((quantiles - mean) / std).float()
