"""What the evaluation report needs beyond the metrics, gathered batch by batch so that its memory stays bounded."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from plainloop.data.spec import Spec

MISTAKES = 21
MAX_KEPT_LOGITS = 2**28  # 1 GiB. Beyond it there is no AUROC, which needs them all
CLASSES_AT_ONCE = 128
POINTS_PER_SAMPLE = 8


class Rankings:
    """Each class's scores for all samples."""

    def __init__(self, num_classes: int) -> None:
        # Only the rows that are filled take memory. A list of batches would leave gaps in it that stay unused.
        self.logits = np.empty((MAX_KEPT_LOGITS // num_classes, num_classes), np.float32)
        self.offsets: list[float] = []  # a sample's scores are its logits less this

    @property
    def is_complete(self) -> bool:
        return len(self.offsets) <= len(self.logits)

    def add(self, logits: np.ndarray, offsets: np.ndarray) -> None:
        start = len(self.offsets)
        self.offsets += offsets.tolist()
        if self.is_complete:
            self.logits[start : start + len(logits)] = logits

    def auroc(self, members: list[np.ndarray]) -> np.ndarray:
        """For each class, given its samples: the chance that one of them scores above a sample outside it."""
        areas = np.full(len(members), np.nan)
        if not self.is_complete:
            return areas
        offsets = np.array(self.offsets)
        for first in range(0, len(members), CLASSES_AT_ONCE):
            block = self.logits[: len(offsets), first : first + CLASSES_AT_ONCE]
            for index, logits in enumerate(np.ascontiguousarray(block.T), first):
                if 0 < len(members[index]) < len(logits):
                    areas[index] = _auroc(logits - offsets, members[index])
        return areas


def _auroc(scores: np.ndarray, members: np.ndarray) -> float:
    """Equal to scikit-learn's, with one sort for each of what may be thousands of classes. A tie counts half."""
    others = np.sort(np.delete(scores, members))
    below = np.searchsorted(others, scores[members], side="left")
    not_above = np.searchsorted(others, scores[members], side="right")
    return float((below + not_above).mean() / 2 / len(others))


class ClassDetails:
    def __init__(self, spec: Spec) -> None:
        self.targets: list[int] = []
        self.guesses: list[int] = []
        self.confidence: list[float] = []
        self.rankings = Rankings(spec.num_outputs)

    def add(self, logits: Tensor, targets: Tensor) -> None:
        log_total = logits.double().logsumexp(dim=1)
        highest, guesses = logits.max(dim=1)
        self.targets += targets.tolist()
        self.guesses += guesses.tolist()
        self.confidence += (highest - log_total).exp().tolist()
        self.rankings.add(logits.numpy(), log_total.numpy())


class LabelDetails:
    """For several labels of a sample, each a yes or a no. In a mask, each pixel is such a label."""

    def __init__(self, spec: Spec) -> None:
        self.is_mask = spec.has_masks
        self.actual = np.zeros(spec.num_outputs, int)
        self.predicted = np.zeros(spec.num_outputs, int)
        self.correct = np.zeros(spec.num_outputs, int)
        self.truth: list[np.ndarray] = []
        self.rankings = Rankings(spec.num_outputs)

    def add(self, logits: Tensor, targets: Tensor) -> None:
        truth = (targets > 0.5).numpy()
        guesses = (logits > 0).numpy()
        self.actual += truth.sum(axis=0)
        self.predicted += guesses.sum(axis=0)
        self.correct += (truth & guesses).sum(axis=0)
        if self.is_mask:
            return
        self.rankings.add(logits.numpy(), offsets=np.zeros(len(logits)))
        if self.rankings.is_complete:
            self.truth.append(truth)


@dataclass
class Miss:
    sample: int
    target: float
    prediction: float


class NumberDetails:
    def __init__(self) -> None:
        self.count = 0
        self.origin = np.zeros(1)  # the first targets; measuring from them keeps large offsets from cancelling
        self.total = np.zeros(1)  # these three have a value for each output
        self.squares = np.zeros(1)
        self.squared_errors = np.zeros(1)
        self.plotted_targets: list[float] = []
        self.plotted_predictions: list[float] = []
        self.worst: list[Miss] = []

    def add(self, predictions: Tensor, targets: Tensor) -> None:
        values = predictions.numpy()
        truth = targets.numpy()
        if self.count == 0:
            self.origin = truth[0].copy()
        errors = np.abs(values - truth)
        self.total = self.total + (truth - self.origin).sum(axis=0)
        self.squares = self.squares + np.square(truth - self.origin).sum(axis=0)
        self.squared_errors = self.squared_errors + np.square(errors).sum(axis=0)

        plotted = np.random.default_rng(self.count).permutation(truth.shape[1])[:POINTS_PER_SAMPLE]
        self.plotted_targets += truth[:, plotted].ravel().tolist()
        self.plotted_predictions += values[:, plotted].ravel().tolist()
        for row in np.argsort(-errors.max(axis=1), kind="stable")[:MISTAKES]:
            column = errors[row].argmax()
            self.worst.append(Miss(self.count + row, truth[row, column], values[row, column]))
        self.worst = sorted(self.worst, key=lambda miss: -abs(miss.target - miss.prediction))[:MISTAKES]
        self.count += len(truth)

    def r2(self) -> float:
        """The mean over outputs. As in scikit-learn, one that never varies gets 0, or 1 if it is always hit."""
        variation = self.squares - self.total**2 / self.count
        shares = (self.squared_errors == 0).astype(float)
        varies = variation > 0
        shares[varies] = 1 - self.squared_errors[varies] / variation[varies]
        return float(shares.mean())


Details = ClassDetails | LabelDetails | NumberDetails


def details_for(spec: Spec) -> Details | None:
    if spec.task == "regression":
        return NumberDetails()
    if spec.task == "multilabel":
        return LabelDetails(spec)
    if spec.task == "classification" and not spec.per_element:
        return ClassDetails(spec)
    return None
