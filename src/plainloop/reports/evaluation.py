"""The evaluation report: one HTML page that needs no other file."""

import io
import math
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
from PIL import Image

from plainloop.data.spec import Spec
from plainloop.metrics import ClassCounts
from plainloop.reports.details import MISTAKES, ClassDetails, LabelDetails, NumberDetails
from plainloop.reports.evaluation_plots import classification_png, confusion_matrix, regression_png
from plainloop.reports.scored import Scored
from plainloop.reports.text import html_image, html_page, html_table, tag
from plainloop.runs.curves import curves_png
from plainloop.runs.files import read_metrics

LISTED_CLASSES = 200


def report(scored: Scored, spec: Spec, folder: Path, result: dict[str, Any]) -> str:
    """Also adds the report's own figures to `scored.metrics`."""
    sums = scored.evaluation.sums
    if isinstance(scored.details, ClassDetails) and isinstance(sums, ClassCounts):
        details = _classification(scored, scored.details, sums, spec)
    elif isinstance(scored.details, NumberDetails):
        details = _regression(scored, scored.details)
    elif isinstance(scored.details, LabelDetails):
        details = _multilabel(scored, scored.details)
    elif isinstance(sums, ClassCounts):
        details = _per_element(sums, spec)
    else:
        details = []

    summary = [(name, f"{value:.5g}") for name, value in scored.metrics.items()]
    parts = [
        tag("p", scored.title),
        html_table([("metric", "value"), *summary]),
        *details,
        tag("h2", "Learning curves"),
        html_image(curves_png(read_metrics(folder), result), "Learning curves"),
        tag("p", f"Trained with: {result['provenance']['command']}"),
    ]
    return html_page(f"Evaluation of {folder.name}", parts)


def _share(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:.4f}"


def _per_element(counts: ClassCounts, spec: Spec) -> list[str]:
    """A vocabulary is long, so only the commonest classes are listed."""
    names = spec.classes or []
    precision = counts.precision().tolist()
    recall = counts.recall().tolist()
    iou = counts.iou().tolist()
    rows = [("class", "precision", "recall", "IoU", "tokens or pixels")]
    for index in counts.actual.argsort(descending=True, stable=True)[:LISTED_CLASSES].tolist():
        shares = (_share(precision[index]), _share(recall[index]), _share(iou[index]))
        rows.append((names[index], *shares, f"{int(counts.actual[index]):,}"))
    return [tag("h2", "Per class"), html_table(rows)]


def _per_class(
    scored: Scored, names: list[str], actual: np.ndarray, predicted: np.ndarray, correct: np.ndarray, auroc: np.ndarray
) -> list[str]:
    """The arrays have a value for each class: three counts of samples, and the AUROC."""
    with np.errstate(invalid="ignore"):  # 0 of 0 is shown as n/a
        precision = correct / predicted
        recall = correct / actual
        f1 = 2 * correct / (actual + predicted)
    for name, values in {"macro_f1": f1, "auroc": auroc}.items():
        if not np.isnan(values).all():
            scored.metrics[f"{scored.split}/{name}"] = float(np.nanmean(values))

    rows = [["class", "precision", "recall", "F1", "AUROC (against the rest)", "samples"]]
    for index in _commonest(actual):
        shares = [_share(values[index]) for values in (precision, recall, f1, auroc)]
        rows.append([names[index], *shares, str(actual[index])])
    title = "Per class" if len(names) <= LISTED_CLASSES else f"The {LISTED_CLASSES} commonest classes"
    return [tag("h2", title), html_table(rows)]


def _commonest(counts: np.ndarray) -> np.ndarray:
    """The classes to show, in their own order."""
    return np.sort(np.argsort(-counts, kind="stable")[:LISTED_CLASSES])


def _multilabel(scored: Scored, details: LabelDetails) -> list[str]:
    if details.is_mask:  # a table would have a row for each pixel
        union = (details.actual + details.predicted - details.correct).sum()
        scored.metrics[f"{scored.split}/iou"] = float(details.correct.sum() / max(union, 1))
        return [tag("p", "Every pixel counts alike. IoU is that of the marked pixels.")]
    names = [str(index) for index in range(len(details.actual))]
    auroc = np.full(len(names), np.nan)
    if details.rankings.is_complete:
        auroc = details.rankings.auroc(members=[np.flatnonzero(column) for column in np.concatenate(details.truth).T])
    return _per_class(scored, names, details.actual, details.predicted, details.correct, auroc)


def _classification(scored: Scored, details: ClassDetails, counts: ClassCounts, spec: Spec) -> list[str]:
    names = spec.classes or []
    targets = np.array(details.targets)
    guesses = np.array(details.guesses)
    confidence = np.array(details.confidence)
    is_right = guesses == targets
    actual = counts.actual.numpy()
    auroc = details.rankings.auroc(members=np.split(np.argsort(targets), actual.cumsum()[:-1]))

    low, high = wilson_interval(int(is_right.sum()), len(is_right))
    accuracy = (
        f"Accuracy {is_right.mean():.2%}, with a 95% interval of {low:.2%} to {high:.2%} (Wilson), "
        "which covers the choice of samples, not the seed."
    )
    shown = _commonest(actual)
    matrix = confusion_matrix(targets, guesses, shown)
    figure = classification_png(matrix, [names[index] for index in shown], is_right, confidence)
    return [
        tag("p", accuracy),
        *_per_class(scored, names, actual, counts.predicted.numpy(), counts.correct.numpy(), auroc),
        tag("h2", "Confusion and calibration"),
        html_image(figure, "Confusion matrix and calibration curve"),
        tag("h2", "The most confident mistakes"),
        *_mistakes(scored, spec, targets, guesses, confidence),
    ]


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """The 95% interval for an accuracy of `right` out of `count`."""
    z = NormalDist().inv_cdf(0.975)
    centre = (right + z**2 / 2) / (count + z**2)
    margin = z * math.sqrt(right * (count - right) / count + z**2 / 4) / (count + z**2)
    return max(0, centre - margin), min(1, centre + margin)


def _mistakes(
    scored: Scored, spec: Spec, targets: np.ndarray, guesses: np.ndarray, confidence: np.ndarray
) -> list[str]:
    names = spec.classes or []
    most_confident = np.argsort(-confidence, kind="stable")
    worst = most_confident[(guesses != targets)[most_confident]][:MISTAKES].tolist()
    if not worst:
        return [tag("p", "There are no mistakes.")]

    rows = [(scored.name_of(i), names[targets[i]], names[guesses[i]], f"{confidence[i]:.1%}") for i in worst]
    can_be_shown = spec.images and spec.input_shape[0] in (1, 3) and not spec.several_inputs
    if not can_be_shown:
        return [html_table([("sample", "true class", "prediction", "confidence"), *rows])]
    pictures = scored.pictures_of(worst)
    figures = []
    for index, (name, truth, guess, certainty) in zip(worst, rows):
        image = html_image(_picture(pictures[index].astype(float), spec), name)
        caption = tag("figcaption", f"{truth}, taken for {guess} ({certainty}); {name}")
        figures.append(f"<figure>{image}{caption}</figure>")
    return figures


def _picture(pixels: np.ndarray, spec: Spec) -> bytes:
    if spec.white:
        pixels = pixels / spec.white
    else:
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    channels = (pixels.clip(0, 1) * 255).astype(np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(channels[0] if len(channels) == 1 else channels.transpose(1, 2, 0)).save(buffer, "png")
    return buffer.getvalue()


def _regression(scored: Scored, details: NumberDetails) -> list[str]:
    scored.metrics[f"{scored.split}/r2"] = details.r2()
    figure = regression_png(np.array(details.plotted_targets), np.array(details.plotted_predictions))
    rows = [(scored.name_of(miss.sample), f"{miss.target:.5g}", f"{miss.prediction:.5g}") for miss in details.worst]
    return [
        tag("h2", "Residuals"),
        html_image(figure, "Actual values and residuals against predictions"),
        tag("h2", "The largest errors"),
        html_table([("sample", "target", "prediction"), *rows]),
    ]
