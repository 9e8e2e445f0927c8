"""Run folders of format 1, as the first release wrote them. Every later release must open them: never remake them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import ROOT, checkpoint, command, read_csv, result, rows, train


@pytest.mark.parametrize(("name", "data"), [("images", "photos"), ("table", "plants.csv")])
def test_a_stored_run_predicts_evaluates_continues_and_compares(name, data):
    shutil.copytree(ROOT / "tests/format_1", "stored")
    run, data = Path("stored", name), f"stored/{data}"
    command(f"predict run={run} input={data} output=now.csv")
    for now, then in zip(read_csv("now.csv"), read_csv(f"stored/{name}_predictions.csv"), strict=True):
        assert now["prediction"] == then["prediction"]
        assert all(float(now[k]) == pytest.approx(float(then[k]), abs=1e-4) for k in then if "probability" in k)
    command(f"evaluate run={run} data.path={data}")
    loss = json.loads((run / "evaluation.json").read_text())["test/loss"]
    assert loss == pytest.approx(result(run)["metrics"]["test/loss"], abs=1e-4)
    output = command(f"train resume={run} data.path={data} trainer.epochs=3 accept_code_change=true")
    assert "Continuing after 2 epochs" in output and result(run)["epochs"] == 3
    command("compare runs=stored")
    assert len(read_csv("stored/comparison.csv")) == 4


def test_a_run_keeps_the_split_that_it_began_with_though_a_new_run_would_get_another():
    shutil.copytree(ROOT / "tests/format_1", "stored")
    run, data = Path("stored/repeats"), "data.path=stored/shifts.csv"
    before = result(run)
    command(f"evaluate run={run} {data}")
    loss = json.loads((run / "evaluation.json").read_text())["test/loss"]
    assert loss == pytest.approx(before["metrics"]["test/loss"], abs=1e-4)
    for epochs in (3, 4):
        command(f"train resume={run} {data} trainer.epochs={epochs} accept_code_change=true")
    assert result(run)["samples"] == before["samples"] != result(train(f"data=table {data} data.target=jam"))["samples"]


def test_a_run_stopped_inside_an_epoch_ends_where_that_release_ended_unbroken():
    """It has a weight average, a warm-up under way, and a cycle that moved once an epoch."""
    shutil.copytree(ROOT / "tests/format_1", "stored")
    run = Path("stored/stopped")
    output = command(f"train resume={run} data.path=stored/plants.csv trust=samples.Fragile accept_code_change=true")
    assert "Continuing after 1 epochs and 2 batches" in output and "OneCycleLR, moved each epoch" in output
    unbroken = torch.load("stored/stopped_if_unbroken.pt")
    for key in ("model", "unaveraged_model"):
        torch.testing.assert_close(checkpoint(run)[key], unbroken[key], rtol=0, atol=1e-6)
    lines = Path("stored/stopped_if_unbroken.jsonl").read_text().splitlines()
    for ours, theirs in zip(rows(run), map(json.loads, lines), strict=True):
        assert ours | {"epoch_seconds": 0} == pytest.approx(theirs | {"epoch_seconds": 0}, abs=1e-5)
