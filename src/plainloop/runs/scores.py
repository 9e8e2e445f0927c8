"""Sum up the batches of an evaluation, over all ranks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor, nn

from plainloop.base import ranks
from plainloop.base.errors import UserError
from plainloop.data.spec import Spec, prediction_of
from plainloop.metrics import ClassCounts, Decisions, ElementCounts, Errors, Metric

MAX_KEPT_BYTES = 2**32
Sums = ClassCounts | Errors | Decisions


@dataclass
class Evaluation:
    losses: dict[str, float]  # the mean of the loss, and of each of its named parts
    metrics: dict[str, float]
    sums: Sums | None = None  # that the built-in metrics come from

    @property
    def scores(self) -> dict[str, float]:
        return self.losses | self.metrics


@dataclass
class ScoredBatch:
    losses: dict[str, float]
    size: int  # in samples, or in tokens or pixels
    predictions: Tensor | None = None  # logits, or values in the target's units; kept only for the user's own metrics
    targets: Tensor | None = None


class Scorer:
    def __init__(
        self, spec: Spec, metrics: dict[str, Metric], report: Callable[[Tensor, Tensor], None] | None = None
    ) -> None:
        self.spec = spec
        self.metrics = metrics
        self.report = report
        self.sums = _sums_for(spec)
        self.batches: list[ScoredBatch] = []
        self.kept_bytes = 0

    def add(self, losses: dict[str, Tensor], output: Any, targets: Tensor) -> None:
        batch = ScoredBatch({name: float(loss) for name, loss in losses.items()}, len(targets))
        if self.spec.per_element:
            self._add_elements(batch, prediction_of(output), targets)
        elif self.sums or self.metrics:
            self._add_samples(batch, self._as_scored(prediction_of(output)), self._as_scored(targets))
        if batch.size:  # with every element ignored, its loss is NaN
            self.batches.append(batch)

    def add_in_target_units(self, output: Tensor, targets: Tensor) -> None:
        """For new data, whose numbers were never standardised."""
        predictions = self._as_scored(output)
        self.batches.append(ScoredBatch({}, len(targets)))
        self._add_samples(self.batches[-1], predictions, targets.reshape(predictions.shape))

    def _as_scored(self, values: Tensor) -> Tensor:
        if self.spec.task == "multilabel":
            return values.cpu().reshape(len(values), -1)
        return self.spec.in_target_units(values.cpu())

    def _add_samples(self, batch: ScoredBatch, predictions: Tensor, targets: Tensor) -> None:
        if isinstance(self.sums, ClassCounts):
            self.sums.add(predictions.argmax(dim=1), targets)
        elif self.sums:
            self.sums.add(predictions, targets)
        if self.report:
            self.report(predictions, targets)
        if self.metrics:
            self._keep(batch, predictions, targets)

    def _add_elements(self, batch: ScoredBatch, logits: Tensor, targets: Tensor) -> None:
        """Each token or pixel that counts is scored as a sample is elsewhere."""
        assert self.sums is not None
        counted = targets != self.spec.ignore_index
        batch.size = int(counted.sum())
        self.sums.add(logits.argmax(self.spec.class_dim)[counted], targets[counted])
        if self.metrics:
            self._keep(batch, logits.movedim(self.spec.class_dim, -1)[counted].cpu(), targets[counted].cpu())

    def _keep(self, batch: ScoredBatch, predictions: Tensor, targets: Tensor) -> None:
        batch.predictions = predictions
        batch.targets = targets
        self.kept_bytes += predictions.nbytes
        if self.kept_bytes > MAX_KEPT_BYTES:
            raise UserError(
                f"metrics.{next(iter(self.metrics))} needs the predictions of the whole split, which pass 4 GiB. "
                "Use a smaller split, or report it as a named part of your loss, which is averaged batch by batch."
            )

    def result(self) -> Evaluation:
        batches = []
        for turn in zip_longest(*ranks.gather(self.batches)):  # back into the split's own order
            batches += [batch for batch in turn if batch is not None]
        if not batches:
            raise UserError("There is nothing to score: the split is empty, or all its labels are loss.ignore_index.")

        size = sum(batch.size for batch in batches)
        evaluation = Evaluation(losses={}, metrics={})
        for name in batches[0].losses:
            evaluation.losses[name] = sum(batch.losses[name] * batch.size for batch in batches) / size
        if self.sums:
            evaluation.sums = _of_all_ranks(self.sums)
            evaluation.metrics |= evaluation.sums.metrics()
        if self.metrics:
            predictions = torch.cat([batch.predictions for batch in batches if batch.predictions is not None])
            targets = torch.cat([batch.targets for batch in batches if batch.targets is not None])
            for name, metric in self.metrics.items():
                evaluation.metrics[name] = float(metric(predictions, targets))
        return evaluation


def _sums_for(spec: Spec) -> Sums | None:
    if spec.per_element:
        return ElementCounts(spec.num_outputs)
    if spec.task == "classification":
        return ClassCounts(spec.num_outputs)
    if spec.task == "regression":
        return Errors()
    if spec.task == "multilabel":
        return Decisions()
    return None


def _of_all_ranks(sums: Sums) -> Sums:
    first, *others = ranks.gather(sums)
    for other in others:
        first.merge(other)  # type: ignore[arg-type]  # they are all of one class
    return first


@contextmanager
def keeping_modes(*modules: nn.Module) -> Iterator[None]:
    """Afterwards each layer is back in the mode it had, so one that was put in eval mode on purpose stays so."""
    modes = {layer: layer.training for module in modules for layer in module.modules()}
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training
