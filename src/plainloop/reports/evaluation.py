"""The evaluation report: one HTML page that needs no other file. Its figures come from scikit-learn."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from plainloop.data.spec import Spec
from plainloop.reports.text import html_image, html_page, html_table, plot_text, tag
from plainloop.runs.curves import curves_png, png
from plainloop.runs.files import read_metrics

MISTAKES, LABELLED_CLASSES = 21, 30


@dataclass
class Scored:
    title: str
    split: str
    metrics: dict[str, float]
    name_of: Callable[[int], str]
    pictures_of: Callable[[list[int]], dict[int, Any]]
    predictions: Any = None  # logits, or values in the target's units
    targets: Any = None


def report(scored: Scored, spec: Spec, folder: Path, result: dict[str, Any]) -> str:
    """Also adds the report's own figures to `scored.metrics`."""
    sections = {"classification": _classification, "regression": _regression, "multilabel": _multilabel}
    details = list(sections[spec.task](scored, spec)) if spec.task in sections else []
    summary = html_table([("metric", "value"), *((name, f"{value:.5g}") for name, value in scored.metrics.items())])
    curves = html_image(curves_png(read_metrics(folder), result), "Learning curves")
    parts = [tag("p", scored.title), summary, *details, tag("h2", "Learning curves"), curves]
    return html_page(
        f"Evaluation of {folder.name}", [*parts, tag("p", f"Trained with: {result['provenance']['command']}")]
    )


def _per_class(names: list[str], truth: np.ndarray, guesses: np.ndarray, scores: np.ndarray, scored: Scored) -> str:
    """The arrays have a column per class."""
    columns = metrics.precision_recall_fscore_support(truth, guesses, average=None, zero_division=np.nan)
    aurocs = [metrics.roc_auc_score(t, s) if 0 < t.sum() < len(t) else np.nan for t, s in zip(truth.T, scores.T)]
    for name, values in {"macro_f1": columns[2], "auroc": aurocs}.items():
        if not np.isnan(values).all():
            scored.metrics[f"{scored.split}/{name}"] = float(np.nanmean(values))
    cells = [["n/a" if np.isnan(value) else f"{value:.4f}" for value in column] for column in (*columns[:3], aurocs)]
    header = ("class", "precision", "recall", "F1", "AUROC (against the rest)", "samples")
    return tag("h2", "Per class") + html_table([header, *zip(names, *cells, columns[3].astype(int))])


def _multilabel(scored: Scored, spec: Spec) -> Iterator[str]:
    names = [str(i) for i in range(spec.num_outputs)]
    yield _per_class(names, scored.targets > 0.5, scored.predictions > 0, scored.predictions, scored)


def _classification(scored: Scored, spec: Spec) -> Iterator[str]:
    names, targets, probabilities = (
        spec.classes or [],
        scored.targets,
        softmax(scored.predictions.astype(float), axis=1),
    )
    guesses, confidence, labels = probabilities.argmax(1), probabilities.max(1), np.arange(len(names))
    right = guesses == targets
    low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    interval = f"a 95% interval of {low:.2%} to {high:.2%} (Wilson), which covers the choice of samples, not the seed"
    yield tag("p", f"Accuracy {metrics.accuracy_score(targets, guesses):.2%}, with {interval}.")
    yield _per_class(names, targets[:, None] == labels, guesses[:, None] == labels, probabilities, scored)

    figure = Figure(figsize=(11, 5), layout="constrained")
    left, right_axes = figure.subplots(1, 2)
    few = len(names) <= LABELLED_CLASSES
    matrix = metrics.confusion_matrix(targets, guesses, labels=labels)
    display = metrics.ConfusionMatrixDisplay(matrix, display_labels=[plot_text(name[:20]) for name in names])
    display.plot(
        ax=left,
        cmap="Blues",
        colorbar=False,
        include_values=len(names) <= 15,
        values_format="d",
        xticks_rotation="vertical" if max(map(len, names)) > 3 else "horizontal",
        text_kw={"size": 8},
    )
    left.set(title="Confusion matrix", **({} if few else {"xticks": [], "yticks": []}))
    accuracy, claimed = calibration_curve(right, confidence.clip(0, 1), pos_label=True, n_bins=10, strategy="quantile")
    right_axes.plot([0, 1], [0, 1], ":", color="0.4", label="perfectly calibrated")
    right_axes.plot(claimed, accuracy, "o-", label="this model, a tenth of the samples per point")
    right_axes.set(title="Calibration", xlabel="Confidence in the predicted class", ylabel="Accuracy")
    right_axes.legend(frameon=False)
    yield tag("h2", "Confusion and calibration") + html_image(png(figure), "Confusion matrix and calibration curve")

    worst = [i for i in np.argsort(-confidence, kind="stable").tolist() if not right[i]][:MISTAKES]
    rows = [(scored.name_of(i), names[targets[i]], names[guesses[i]], f"{confidence[i]:.1%}") for i in worst]
    yield tag("h2", "The most confident mistakes")
    if not worst:
        yield tag("p", "There are no mistakes.")
    elif spec.images and spec.input_shape[0] in (1, 3) and not spec.several_inputs:
        pictures = scored.pictures_of(worst)
        for i, (name, truth, guess, sure) in zip(worst, rows):
            caption = tag("figcaption", f"{truth}, taken for {guess} ({sure}); {name}")
            yield f"<figure>{html_image(_picture(np.asarray(pictures[i], float), spec), name)}{caption}</figure>"
    else:
        yield html_table([("sample", "true class", "prediction", "confidence"), *rows])


def _picture(pixels: np.ndarray, spec: Spec) -> bytes:
    pixels = pixels / spec.white if spec.white else (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    channels, buffer = (pixels.clip(0, 1) * 255).astype(np.uint8), io.BytesIO()
    Image.fromarray(channels[0] if len(channels) == 1 else channels.transpose(1, 2, 0)).save(buffer, "png")
    return buffer.getvalue()


def _regression(scored: Scored, spec: Spec) -> Iterator[str]:
    scored.metrics[f"{scored.split}/r2"] = float(metrics.r2_score(scored.targets, scored.predictions))
    targets, values = scored.targets.ravel(), scored.predictions.ravel()
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2), ("actual_vs_predicted", "residual_vs_predicted")):
        metrics.PredictionErrorDisplay.from_predictions(
            targets, values, kind=kind, ax=axes, subsample=3000, random_state=0, scatter_kwargs={"s": 12, "alpha": 0.5}
        )
    yield tag("h2", "Residuals") + html_image(png(figure), "Actual values and residuals against predictions")
    worst = np.argsort(-np.abs(targets - values), kind="stable")[:MISTAKES]
    rows = [(scored.name_of(i // spec.num_outputs), f"{targets[i]:.5g}", f"{values[i]:.5g}") for i in worst]
    yield tag("h2", "The largest errors") + html_table([("sample", "target", "prediction"), *rows])
