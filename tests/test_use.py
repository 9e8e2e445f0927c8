"""evaluate, predict and export agree with training and with each other."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import command, error_of, make_idx, make_table, read_csv, result, train, write
from PIL import Image
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.datasets import load_digits
from sklearn.metrics import confusion_matrix as sk_confusion_matrix

import plainloop
from plainloop.data.builtin import fashion_mnist
from plainloop.reports.evaluation import wilson_interval
from plainloop.reports.evaluation_plots import calibration, confusion_matrix

pytestmark = pytest.mark.draws


def evaluated(run, name="evaluation"):
    return json.loads((run / f"{name}.json").read_text())


@pytest.mark.parametrize("options", ["model=cnn augment=crop trainer.ema_decay=0.9", "loss=l1", "loss.weight=balanced"])
def test_evaluate_repeats_the_test_metrics_exactly_after_a_move(options):
    run = Path(shutil.move(train(options), "moved"))
    command("evaluate run=moved")
    tested = {name: value for name, value in result(run)["metrics"].items() if name.startswith("test/")}
    assert len(tested) == 3 and tested.items() <= evaluated(run).items()
    page = (run / "evaluation.html").read_text()
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="(.*?)"', page))
    assert ("Residuals" in page and "test/r2" in page) if "l1" in options else ("Wilson" in page and "<figure>" in page)


def test_predict_and_evaluate_on_other_data_agree_with_scikit_learn():
    run, digits = train(), load_digits()
    np.savez("all.npz", x=digits.data, y=digits.target), np.save("all.npy", digits.images)
    command("predict run=outputs/run input=all.npy output=out/all.csv")
    command("evaluate run=outputs/run input=all.npz")
    table, found = read_csv("out/all.csv"), evaluated(run, "evaluation-all")
    guesses = [int(row["prediction"]) for row in table]
    chances = np.array([[float(row[f"probability_{i}"]) for i in range(10)] for row in table])
    assert found["input/accuracy"] == metrics.accuracy_score(digits.target, guesses) > 0.85
    assert found["input/balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(digits.target, guesses))
    assert found["input/macro_f1"] == pytest.approx(metrics.f1_score(digits.target, guesses, average="macro"))
    assert found["input/auroc"] == pytest.approx(
        metrics.roc_auc_score(digits.target, chances, multi_class="ovr"), abs=1e-5
    )
    assert plainloop.load(run).predict(digits.data)["prediction"].tolist() == [row["prediction"] for row in table]
    Image.fromarray((digits.images[0] * 255 / 16).round().astype(np.uint8)).save("zero.png")
    assert plainloop.load(run).predict("zero.png")["probability_0"][0] == pytest.approx(chances[0, 0], abs=0.01)


def test_regression_is_in_the_targets_units():
    make_table()
    run = train("data=table data.path=plants.csv data.target=price loss=mse trainer.epochs=auto")
    command("evaluate run=outputs/run input=plants.csv")
    truth = [float(row["price"]) for row in read_csv("plants.csv")]
    values, found = plainloop.load(run).predict("plants.csv")["prediction"], evaluated(run, "evaluation-plants")
    assert found["input/mae"] == pytest.approx(metrics.mean_absolute_error(truth, values))
    assert found["input/rmse"] == pytest.approx(metrics.root_mean_squared_error(truth, values))
    assert found["input/r2"] > 0.9 and 10 < result(run)["metrics"]["test/mae"] < 500


def test_load_changes_nothing_in_the_callers_process():
    run = train("model=cnn model.channels=[4] debug=one_batch")
    program = f"""
import ctypes, gc, random, sys, numpy, torch, plainloop
from omegaconf import OmegaConf
torch.set_num_threads(3), torch.use_deterministic_algorithms(True)
opened, library = [], ctypes.CDLL
ctypes.CDLL = lambda name, *rest, **options: opened.append(name) or library(name, *rest, **options)

def process():
    generators = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    settings = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled(), gc.get_freeze_count()
    return generators, settings, list(sys.path), OmegaConf.has_resolver("job_name"), None in opened

before = process()
plainloop.load("{run.as_posix()}", config_dir="elsewhere/conf").predict(numpy.ones((2, 64)) * 9)
assert process() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_bad_input_to_predict_loses_nothing():
    train()
    (
        np.save("wide.npy", np.ones((3, 70)) * 9),
        np.save("unit.npy", np.full((3, 64), 0.5)),
        np.save("none.npy", np.ones((0, 64))),
    )
    write("out.csv", "prediction\n1\n"), write("mine.csv", "a,b\n")
    cases = {
        "wide.npy": "takes (N, 1, 8, 8)",
        "unit.npy": "from 0 to 16",
        "none.npy": "no samples",
        "no.npy": "not exist",
    }
    for name, expected in (cases | {"mine.csv": "cannot read mine.csv"}).items():
        assert expected in error_of(command, f"predict run=outputs/run input={name} output=out.csv")
    assert "not an earlier prediction" in error_of(command, "predict run=outputs/run input=wide.npy output=mine.csv")
    assert "not a run folder" in error_of(command, "predict run=outputs input=wide.npy output=out.csv")
    assert "needs output=" in error_of(command, "predict run=outputs/run input=wide.npy")
    assert (Path("out.csv").read_text(), Path("mine.csv").read_text()) == ("prediction\n1\n", "a,b\n")


def test_class_names_stay_text():
    table = make_table()
    write("plants.csv", Path("plants.csv").read_text().replace("rose", "=cmd()").replace("lily", "<script>$\\x$"))
    run = train(f"{table} trainer.epochs=auto")
    command("predict run=outputs/run input=plants.csv output=out.csv"), command("evaluate run=outputs/run")
    assert {row["prediction"] for row in read_csv("out.csv")} == {"'=cmd()", "<script>$\\x$", "daisy"}
    assert "<script>" not in (run / "evaluation.html").read_text()


@pytest.mark.parametrize("options", ["model=cnn", "loss=mse model.batch_norm=true model.dropout=0.5"])
def test_exports_take_raw_inputs_in_any_batch_size(options):
    import onnxruntime

    run, images = train(options), load_digits().images[:7, None].astype(np.float32)
    command("export run=outputs/run")
    columns = plainloop.load(run).predict(images)
    expected = np.array([column for column in columns.values() if column.dtype.kind == "f"]).T
    program, session = (
        torch.export.load(run / "export/model.pt2").module(),
        onnxruntime.InferenceSession(run / "export/model.onnx"),
    )
    for size in (1, 7):
        assert program(torch.tensor(images[:size])).detach().numpy() == pytest.approx(expected[:size], abs=1e-4)
        assert session.run(None, {"inputs": images[:size]})[0] == pytest.approx(expected[:size], abs=1e-4)


def test_an_export_that_differs_from_the_model_is_not_kept():
    source = """
        import torch
        from plainloop.models.mlp import MLP
        class Net(MLP):
            def forward(self, x):
                return torch.nn.functional.dropout(super().forward(x), 0.5)
    """
    write("noisy.py", source)
    run = train("model._target_=noisy.Net")
    assert "differs from the model" in error_of(command, "export run=outputs/run trust=noisy.Net")
    assert not list(run.glob("export/*"))


def test_labels_may_be_the_class_numbers_of_a_built_in_data_set():
    make_idx("data", "FashionMNIST")
    run, source = train("data=fashion_mnist data.root=data data.batch_size=16"), fashion_mnist("data")
    np.savez("test.npz", x=source.inputs[200:], y=source.targets[200:])
    accuracy = result(run)["metrics"]["test/accuracy"]
    assert accuracy > 0.9 and f"input/accuracy {accuracy:.4f}" in command(f"evaluate run={run} input=test.npz")
    np.savez("test.npz", x=source.inputs[200:], y=source.targets[200:] + 1)
    assert "'10' is not among" in error_of(command, f"evaluate run={run} input=test.npz")


@pytest.mark.parametrize("typed", ["run", "outputs", "outputs/run/checkpoints/best.pt"])
def test_a_path_near_a_run_names_the_run(typed):
    train("debug=one_batch")
    assert error_of(command, f"evaluate run={typed}").endswith(f"{Path('outputs/run')}?\n")


@pytest.mark.parametrize(("count", "digits"), [(1, 9), (7, 9), (500, 9), (500, 1)])
def test_the_reports_figures_equal_scikit_learns_and_scipys(count, digits):
    random = np.random.default_rng(count)
    targets, guesses = random.integers(6, size=(2, count))
    confidence, is_right = random.random(count).round(digits), targets == guesses
    shown = np.union1d([1, 2, 5], targets[:1])
    assert np.array_equal(
        confusion_matrix(targets, guesses, shown), sk_confusion_matrix(targets, guesses, labels=shown)
    )
    expected = calibration_curve(is_right, confidence, pos_label=True, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(calibration(is_right, confidence), expected)
    for right in (0, count // 3, count):
        assert wilson_interval(right, count) == pytest.approx(binomtest(right, count).proportion_ci(method="wilson"))
