"""The figures of the evaluation report. scikit-learn's would take longer to import than most evaluations take."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from plainloop.reports.text import plot_text
from plainloop.runs.curves import png

NUMBERED_CLASSES = 15
LABELLED_CLASSES = 30
CALIBRATION_BINS = 10
MAX_POINTS = 3000


def confusion_matrix(targets: np.ndarray, guesses: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """A row for each true class in `shown`, which is sorted, and a column for each guessed one."""
    is_shown = np.isin(targets, shown) & np.isin(guesses, shown)
    rows = np.searchsorted(shown, targets[is_shown])
    columns = np.searchsorted(shown, guesses[is_shown])
    matrix = np.zeros((len(shown), len(shown)), int)
    np.add.at(matrix, (rows, columns), 1)
    return matrix


def calibration(is_right: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The accuracy and the mean confidence of each tenth of the samples. Equal confidences stay together."""
    edges = np.quantile(confidence, np.linspace(0, 1, CALIBRATION_BINS + 1))
    bins = np.searchsorted(edges[1:-1], confidence)
    members = [bins == index for index in np.unique(bins)]
    accuracy = np.array([is_right[member].mean() for member in members])
    claimed = np.array([confidence[member].mean() for member in members])
    return accuracy, claimed


def classification_png(matrix: np.ndarray, names: list[str], is_right: np.ndarray, confidence: np.ndarray) -> bytes:
    figure = Figure(figsize=(11, 5), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_confusion(left, matrix, names)

    accuracy, claimed = calibration(is_right, confidence)
    right.plot([0, 1], [0, 1], ":", color="0.4", label="perfectly calibrated")
    right.plot(claimed, accuracy, "o-", label="this model, a tenth of the samples per point")
    right.set(title="Calibration", xlabel="Confidence in the predicted class", ylabel="Accuracy")
    right.legend(frameon=False)
    return png(figure)


def _draw_confusion(axes: Axes, matrix: np.ndarray, names: list[str]) -> None:
    axes.imshow(matrix, cmap="Blues", vmin=0, interpolation="nearest")
    axes.set(title="Confusion matrix", xlabel="Predicted class", ylabel="True class", xticks=[], yticks=[])
    if len(names) <= LABELLED_CLASSES:
        labels = [plot_text(name[:20]) for name in names]
        has_long_names = max(len(name) for name in names) > 3
        axes.set_xticks(range(len(names)), labels, rotation="vertical" if has_long_names else "horizontal")
        axes.set_yticks(range(len(names)), labels)
    if len(names) <= NUMBERED_CLASSES:
        for (row, column), count in np.ndenumerate(matrix):
            colour = "white" if count > matrix.max() / 2 else "black"
            axes.text(column, row, str(count), color=colour, size=8, ha="center", va="center", in_layout=False)


def regression_png(targets: np.ndarray, predictions: np.ndarray) -> bytes:
    drawn = np.random.default_rng(0).permutation(len(targets))[:MAX_POINTS]
    targets = targets[drawn]
    predictions = predictions[drawn]
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)

    left.scatter(predictions, targets, s=12, alpha=0.5)
    ends = [min(targets.min(), predictions.min()), max(targets.max(), predictions.max())]
    left.plot(ends, ends, "--", color="0.3")
    left.set(xlabel="Prediction", ylabel="Actual value")

    right.scatter(predictions, targets - predictions, s=12, alpha=0.5)
    right.axhline(0, linestyle="--", color="0.3")
    right.set(xlabel="Prediction", ylabel="Residual: actual value minus prediction")
    return png(figure)
