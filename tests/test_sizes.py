"""What is summed batch by batch, to bound the memory, equals what the whole would give."""

import json

import numpy as np
import pytest
import torch
from helpers import assert_same_run, command, read_csv, result, train, words, write
from sklearn import metrics

from plainloop.data.pipeline import prepare
from plainloop.data.spec import Spec
from plainloop.reports import details


@pytest.mark.parametrize(
    "loss", ["loss=mse", "loss=mse loss._target_=torch.nn.BCEWithLogitsLoss"], ids=["regression", "multilabel"]
)
def test_dense_targets_converted_batch_by_batch_train_alike(loss, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (60, 1, 8, 8), np.uint8)
    np.savez("bytes.npz", x=images, y=(images > 127).astype(np.uint8))
    np.savez("floats.npz", x=images, y=(images > 127).astype(float))
    options = f"data=arrays {loss} model._target_=samples.Segmenter +model.channels=1"
    at_once = train(f"{options} data.path=floats.npz", "at_once")
    monkeypatch.setattr(prepare, "CONVERTED_AT_ONCE", 0)
    run = train(f"{options} data.path=bytes.npz")
    assert_same_run(run, at_once)
    assert result(run)["fingerprints"] == result(at_once)["fingerprints"]


def in_batches(collector, predictions, targets):
    for batch in zip(torch.tensor(predictions).split(16), torch.tensor(targets).split(16)):
        collector.add(*batch)
    return collector


def test_auroc_with_ties_and_r2_with_a_constant_output_are_scikit_learns(monkeypatch):
    monkeypatch.setattr(details, "CLASSES_AT_ONCE", 2)
    generator = np.random.default_rng(0)
    logits, truth = generator.integers(-2, 3, (100, 5)).astype(np.float32), generator.random((100, 5)) < 0.3
    labels = in_batches(details.LabelDetails(Spec("multilabel", [1], "float32", 5)), logits, truth.astype(float))
    found = labels.rankings.auroc([np.flatnonzero(column) for column in truth.T])
    assert found == pytest.approx(metrics.roc_auc_score(truth, logits, average=None))

    targets = np.c_[1e9 + generator.normal(size=(100, 2)), np.ones(100)]
    values = targets + generator.normal(size=(100, 3)) / 2
    numbers = in_batches(details.NumberDetails(), values, targets)
    assert numbers.r2() == pytest.approx(metrics.r2_score(targets, values))
    assert [miss.sample for miss in numbers.worst] == np.argsort(-abs(values - targets).max(axis=1))[:21].tolist()


def test_with_many_classes_the_report_lists_a_few_and_past_its_limit_omits_auroc(monkeypatch):
    np.savez("a.npz", x=np.random.default_rng(0).normal(size=(1500, 4)), y=(np.arange(1500) % 300).astype(str))
    run = train("data=arrays data.path=a.npz trainer.epochs=1")
    monkeypatch.setattr(details, "MAX_KEPT_LOGITS", 300 * 299)
    command(f"evaluate run={run}")
    found = json.loads((run / "evaluation.json").read_text())
    assert "test/auroc" not in found and found["test/accuracy"] == result(run)["metrics"]["test/accuracy"]
    assert 200 < (run / "evaluation.html").read_text().count("<tr>") < 250


def test_a_wide_table_prints_a_screenful_and_predicts_whatever_its_column_order():
    values = np.random.default_rng(0).normal(size=(12, 1500))
    table = [[f"a rather long name for the gene numbered {i:>60}" for i in range(1500)] + ["label"]]
    table += [[*map(str, row), "ab"[index % 2]] for index, row in enumerate(values)]
    write("wide.csv", "\n".join(";".join(row) for row in table))
    write("reversed.csv", "\n".join(",".join(reversed(row)) for row in table))
    output = command(f"train {words('data=table data.path=wide.csv data.target=label', 'run')}")
    assert len(output.splitlines()) < 35 and "1,500 number" in output
    for name in ("wide", "reversed"):
        command(f"predict run=outputs/run input={name}.csv output={name}-out.csv")
    assert read_csv("wide-out.csv") == read_csv("reversed-out.csv")
