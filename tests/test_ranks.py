"""torchrun, with real gloo ranks on loopback."""

import json
from pathlib import Path

import pytest
import torch
from helpers import (
    FRAGILE,
    assert_same_run,
    command,
    error_of,
    finish,
    result,
    rows,
    torchrun,
    train,
    weights,
    write,
)


def test_two_ranks_match_one_process_and_their_checkpoint_continues_in_one():
    options = (
        "data.batch_size=33 data.val_size=271 data.test_size=368 trainer.accumulate=2 logger=wandb"  # 3 are left over
    )
    output, two, one = finish(torchrun(options)), Path("outputs/run"), train(options, "one")
    torch.testing.assert_close(weights(two), weights(one), rtol=0, atol=1e-5)
    for ours, theirs in zip(rows(two), rows(one), strict=True):
        assert ours | {"epoch_seconds": 0} == pytest.approx(theirs | {"epoch_seconds": 0}, abs=1e-5)
    assert all(result(two)["metrics"][k] == result(one)["metrics"][k] for k in ("val/accuracy", "test/accuracy"))
    assert output.count("Run folder") == len(list(two.glob("wandb/offline-run-*"))) == 1
    longer = [train(f"{options} trainer.epochs=3", name) for name in ("run", "one")]
    torch.testing.assert_close(*map(weights, longer), rtol=0, atol=1e-5)


def test_after_a_killed_rank_and_a_signal_to_one_rank_the_restarts_end_in_the_same_weights():
    options = f"{FRAGILE} model.dropout=0.2 model.batch_norm=true augment=crop trainer.epochs=3"
    finish(torchrun(options, "whole"))
    write("fault-rank1-50", "SIGKILL"), write("fault-rank1-55", "SIGTERM")
    output = finish(torchrun(options, "null", restarts=2))
    assert "Continuing after 1 epochs and 0 batches" in output and "Continuing after 2 epochs and 18 batches" in output
    (run,) = set(Path("outputs").iterdir()) - {Path("outputs/whole")}
    assert_same_run(run, Path("outputs/whole"))
    command(f"evaluate run={run} trust=samples.Fragile")
    assert json.loads((run / "evaluation.json").read_text())["test/loss"] == result(run)["metrics"]["test/loss"]


def test_ranks_agree_on_divergence():
    assert finish(torchrun("optimizer.lr=1e9"), 1).count("Error: The run diverged") == 1
    assert result(Path("outputs/run"))["status"] == "diverged"


def test_a_sweep_under_torchrun_is_refused(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")
    assert "-m does not go with torchrun" in error_of(train, "-m seed=0,1")
