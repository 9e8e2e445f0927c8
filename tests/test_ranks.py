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


SLOW = """
exit_with = cli.exit_with
cli.exit_with = lambda error: time.sleep(os.environ["RANK"] == "0") or exit_with(error)
"""
PARTLY_USED = """
    import itertools, torch
    import torch.distributed as dist
    from torch import nn

    EXCHANGES = []
    reduce = dist.all_reduce
    dist.all_reduce = lambda tensor, **given: EXCHANGES.append(tensor.is_floating_point()) or reduce(tensor, **given)

    class Net(nn.Module):
        def __init__(self, num_features, num_classes, **_):
            super().__init__()
            self.calls = itertools.count()
            self.head, self.second_output, self.never, self.sometimes = (nn.Linear(64, 10) for _ in range(4))

        def forward(self, inputs):
            logits = self.head(inputs)
            if torch.is_grad_enabled() and next(self.calls) % 5 == 4:
                logits = logits + self.sometimes(inputs)
            return logits, self.second_output(inputs)

    def exchanges(predictions, targets):
        return sum(EXCHANGES)
"""


def test_parameters_that_the_loss_does_not_use_and_one_exchange_for_each_step():
    write("net.py", PARTLY_USED)
    options = "model._target_=net.Net optimizer.weight_decay=0.1 data.batch_size=33 trainer.accumulate=3"
    options += " trainer.max_batches=12 trainer.epochs=1 +metrics.exchanges._target_=net.exchanges"
    finish(torchrun(options))
    assert result(Path("outputs/run"))["metrics"]["val/exchanges"] == 4
    torch.testing.assert_close(weights(Path("outputs/run")), weights(train(options, "one")), rtol=0, atol=1e-5)


def test_a_refusal_by_the_first_rank_is_no_crash_on_the_others():
    train("trainer.max_batches=1")
    output = finish(torchrun("seed=1"), 1)
    assert "different config" in output and "RuntimeError" not in output


def test_ranks_agree_on_divergence():
    """The first rank is slow to report it, and torchrun stops all ranks once one has exited."""
    write("slow.py", "import os, sys, time\nfrom plainloop import cli\nfrom plainloop.models.mlp import MLP\n" + SLOW)
    assert finish(torchrun("optimizer.lr=1e9 model._target_=slow.MLP"), 1).count("Error: The run diverged") == 1
    assert result(Path("outputs/run"))["status"] == "diverged"


def test_a_sweep_under_torchrun_is_refused(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")
    assert "-m does not go with torchrun" in error_of(train, "-m seed=0,1")
