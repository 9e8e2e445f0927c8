"""Sum up the batches of an evaluation, over all ranks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor, nn

from plainloop.base import ranks
from plainloop.base.errors import UserError
from plainloop.data.spec import Spec, prediction_of
from plainloop.metrics import ClassCounts, Metric

MAX_KEPT_LOGITS = 2**30


@dataclass
class Evaluation:
    losses: dict[str, float]  # the mean of the loss, and of each of its named parts
    metrics: dict[str, float]
    predictions: Tensor | None = None  # logits, or values in the target's units; kept only if a metric needs them
    targets: Tensor | None = None
    counts: ClassCounts | None = None  # for a label at each token or pixel

    @property
    def scores(self) -> dict[str, float]:
        return self.losses | self.metrics


@dataclass
class ScoredBatch:
    losses: dict[str, float]
    size: int  # in samples, or in tokens or pixels
    predictions: Tensor | None
    targets: Tensor | None


class Scorer:
    def __init__(self, spec: Spec, metrics: dict[str, Metric]) -> None:
        self.spec = spec
        self.metrics = metrics
        self.batches: list[ScoredBatch] = []
        self.counts = ClassCounts(self.spec.num_outputs) if self.spec.per_element else None
        self.kept_logits = 0

    def add(self, losses: dict[str, Tensor], output: Any, targets: Tensor) -> None:
        batch = ScoredBatch({name: float(loss) for name, loss in losses.items()}, len(targets), None, None)
        if self.counts is not None:
            self._add_elements(batch, prediction_of(output), targets, self.counts)
        elif self.metrics:
            batch.predictions = self._as_scored(prediction_of(output))
            batch.targets = self._as_scored(targets)
        if batch.size:  # with every element ignored, its loss is NaN
            self.batches.append(batch)

    def add_in_target_units(self, output: Tensor, targets: Tensor) -> None:
        """For new data, whose numbers were never standardised."""
        predictions = self._as_scored(output)
        self.batches.append(ScoredBatch({}, len(targets), predictions, targets.reshape(predictions.shape)))

    def _as_scored(self, values: Tensor) -> Tensor:
        if self.spec.task == "multilabel":
            return values.cpu().reshape(len(values), -1)
        return self.spec.in_target_units(values.cpu())

    def _add_elements(self, batch: ScoredBatch, logits: Tensor, targets: Tensor, counts: ClassCounts) -> None:
        """Each token or pixel that counts is scored as a sample is elsewhere."""
        counted = targets != self.spec.ignore_index
        batch.size = int(counted.sum())
        counts.add(logits.argmax(self.spec.class_dim)[counted], targets[counted])
        if not self.metrics:
            return
        self.kept_logits += batch.size * self.spec.num_outputs
        if self.kept_logits > MAX_KEPT_LOGITS:
            raise UserError(
                f"metrics.{next(iter(self.metrics))} needs the logits of the whole split, which pass 4 GiB. "
                "Use a smaller split, or report it as a named part of your loss, which is averaged batch by batch."
            )
        batch.predictions = logits.movedim(self.spec.class_dim, -1)[counted].cpu()
        batch.targets = targets[counted].cpu()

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
        if self.counts is not None:
            evaluation.counts = ClassCounts(self.spec.num_outputs)
            for counts in ranks.gather(self.counts):
                evaluation.counts.merge(counts)
            evaluation.metrics |= evaluation.counts.metrics()
        if self.metrics:
            evaluation.predictions = torch.cat(
                [batch.predictions for batch in batches if batch.predictions is not None]
            )
            evaluation.targets = torch.cat([batch.targets for batch in batches if batch.targets is not None])
            for name, metric in self.metrics.items():
                evaluation.metrics[name] = float(metric(evaluation.predictions, evaluation.targets))
        return evaluation


@contextmanager
def keeping_modes(*modules: nn.Module) -> Iterator[None]:
    """Afterwards each layer is back in the mode it had, so one that was put in eval mode on purpose stays so."""
    modes = {layer: layer.training for module in modules for layer in module.modules()}
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training
