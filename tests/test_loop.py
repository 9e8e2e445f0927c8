"""The loop gives the numbers that a plain one gives."""

import copy
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, assert_same_run, command, error_of, make_idx, make_table, result, rows, train, weights, write
from PIL import Image
from sklearn import metrics
from torch.nn.functional import cross_entropy

from plainloop.data.pipeline.batches import Split
from plainloop.device import is_bf16_faster
from plainloop.models.mlp import MLP


@pytest.fixture
def fed(monkeypatch):
    """Every batch that training takes."""
    batches, training_pass = [], Split.training_pass

    def recording(*arguments):
        for batch in training_pass(*arguments):
            batches.append((batch.inputs, batch.targets))
            yield batch

    monkeypatch.setattr(Split, "training_pass", recording)
    return batches


def reference(batches, make_optimizer, **options):
    torch.manual_seed(0)
    model = MLP((1, 8, 8), 10, **options)
    optimizer = make_optimizer(model.parameters())
    for inputs, targets in batches:
        loss = cross_entropy(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield model, loss.item()


def test_the_first_command_needs_nothing_and_reaches_96_percent(tmp_path):
    run = tmp_path / "run"
    line = [sys.executable, "-Ximporttime", "-m", "src.train", "model=mlp", "optimizer=sgd", f"hydra.run.dir={run}"]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=True)
    output, imported = done.stdout, set(done.stderr.split())
    assert "torch.optim" in imported and not imported & {"sklearn.base", "torchvision.models"}
    assert result(run)["metrics"]["test/accuracy"] >= 0.96
    assert output.startswith("MLP: 50,826 parameters")
    assert re.search(r"epoch 2/20  batch 14/37  loss [\d.]+  elapsed [\d.]+s", output)
    assert output.endswith(f"Run folder: {run}\n") and "Total time" in output
    assert (run / "train.log").read_text() == output
    assert Image.open(run / "curves.png").size == (1100, 380)


@pytest.mark.parametrize(
    ("overrides", "make_optimizer", "options", "tolerance"),
    [
        ("", lambda p: torch.optim.SGD(p, 0.02, 0.9), {}, 1e-6),
        ("optimizer=adam", lambda p: torch.optim.Adam(p, fused=True), {}, 0),
        ("optimizer=rmsprop", lambda p: torch.optim.RMSprop(p, 0.001), {}, 0),
        (
            "+optimizer.fused=false model.dropout=0.3 model.batch_norm=true",
            lambda p: torch.optim.SGD(p, 0.02, 0.9),
            {"dropout": 0.3, "batch_norm": True},
            0,
        ),
    ],
)
def test_weights_equal_a_reference_loop(fed, overrides, make_optimizer, options, tolerance):
    run = train(f"trainer.epochs=3 {overrides}")
    models, losses = zip(*reference(fed, make_optimizer, **options))
    assert len(fed) == 3 * 37
    torch.testing.assert_close(weights(run), models[-1].state_dict(), rtol=0, atol=tolerance)
    sizes = [len(targets) for _, targets in fed[:37]]
    assert rows(run, "epoch")[0]["train/loss"] == pytest.approx(np.average(losses[:37], weights=sizes), abs=1e-6)
    assert rows(run, "batch/loss")[1]["batch/loss"] == pytest.approx(losses[50], abs=1e-5)


def test_a_seed_decides_the_weights():
    noisy = "model.dropout=0.2 augment=crop"
    first, again, other = train(noisy), train(noisy, "again"), train(f"{noisy} seed=1", "other")
    assert_same_run(first, again)
    assert not torch.equal(weights(first)["head.weight"], weights(other)["head.weight"])
    assert result(first)["fingerprints"]["split"] == result(other)["fingerprints"]["split"]


@pytest.mark.parametrize("options", ["", "loss.weight=[9,1,1,1,1,1,1,1,1,1]", "augment=none loss=nll"])
def test_accumulation_equals_one_large_batch(options):
    large = train(f"data.batch_size=96 {options}")
    small = train(f"data.batch_size=32 trainer.accumulate=3 {options}", "small")
    torch.testing.assert_close(weights(small), weights(large), rtol=0, atol=1e-5)


def test_nll_trains_as_cross_entropy_does():
    assert_same_run(train("loss=nll"), train("loss=cross_entropy", "other"))


def test_clipping_bounds_the_step_and_the_logged_norm_is_the_unclipped_one(fed):
    run = train("trainer.epochs=1 trainer.max_batches=1 trainer.clip_norm=0.01 optimizer.lr=1")
    torch.manual_seed(0)
    model = MLP((1, 8, 8), 10)
    cross_entropy(model(fed[0][0]), fed[0][1]).backward()
    moved = torch.cat([(weights(run)[name] - value).flatten() for name, value in model.state_dict().items()])
    assert moved.norm().item() == pytest.approx(0.01, rel=1e-3)
    norm = torch.cat([p.grad.flatten() for p in model.parameters()]).norm().item()
    assert rows(run)[0]["batch/grad_norm"] == pytest.approx(norm, rel=1e-5)


@pytest.mark.parametrize(
    ("overrides", "factor"),
    [
        ("scheduler=none", lambda step: 1),
        ("scheduler=step scheduler.step_size=1", lambda step: 0.5 ** (step // 5)),
        ("scheduler=cosine", lambda step: (1 + math.cos(math.pi * step / 20)) / 2),
        ("trainer.warmup_epochs=1.2", lambda step: min(1, (step + 1) / 6)),
        (
            "scheduler=cosine trainer.warmup_epochs=1",
            lambda s: min(1, (s + 1) / 5) * (1 + math.cos(math.pi * s / 20)) / 2,
        ),
        ("scheduler=plateau scheduler.patience=0 +scheduler.threshold=99", lambda step: 0.5 ** max(0, step // 5 - 1)),
    ],
)
def test_learning_rates(overrides, factor):
    run = train(f"trainer.epochs=4 trainer.max_batches=9 trainer.accumulate=2 trainer.log_every_steps=1 {overrides}")
    assert [row["batch/lr"] for row in rows(run, "batch/lr")] == pytest.approx([0.02 * factor(s) for s in range(20)])


def test_one_cycle_peaks_at_the_optimizers_rate_and_ends_near_zero():
    rates = [row["batch/lr"] for row in rows(train("scheduler=one_cycle trainer.log_every_steps=1"), "batch/lr")]
    assert (rates[0], max(rates), rates[-1]) == pytest.approx((0.02 / 25, 0.02, 0.02 / 25e4), rel=1e-3)


def test_parameter_groups():
    run = train("""'trainer.param_groups=[{match: "linear1.*", lr: 0}]' scheduler=one_cycle""")
    torch.manual_seed(0)
    unchanged = [name for name, value in MLP((1, 8, 8), 10).state_dict().items() if value.equal(weights(run)[name])]
    assert unchanged == ["linear1.weight", "linear1.bias"]


def test_the_three_ways_to_stop():
    run = train("trainer.epochs=50 trainer.stop_at_loss=0.2")
    losses = [row["train/loss"] for row in rows(run, "epoch")]
    assert losses[-1] <= 0.2 < min(losses[:-1]) and result(run)["stopped_by"] == "trainer.stop_at_loss"
    run = train("trainer.epochs=50 trainer.patience=2", "early")
    assert result(run)["epochs"] == result(run)["best_epoch"] + 2 < 50
    assert result(train("", "full"))["epochs"] == 2


def test_the_result_is_that_of_the_best_weights():
    run = train("trainer.epochs=6 optimizer.lr=0.2")
    best = max(rows(run, "epoch"), key=lambda row: row["val/accuracy"])
    assert result(run)["best_epoch"] == best["epoch"] < 6
    assert result(run)["metrics"]["val/loss"] == best["val/loss"]
    shorter = train(f"trainer.epochs={best['epoch']} optimizer.lr=0.2", "shorter")
    assert result(shorter)["metrics"] == result(run)["metrics"]


def test_without_validation_all_samples_train_and_the_last_weights_count():
    run = train("data.val_size=0 data.test_size=0 trainer.full_train_loss=true model.dropout=0.5")
    assert result(run)["samples"] == {"train": 1797, "val": 0, "test": 0}
    torch.testing.assert_close(weights(run, "best"), weights(run), rtol=0, atol=0)
    from sklearn.datasets import load_digits

    digits, model = load_digits(), MLP((1, 8, 8), 10)
    model.load_state_dict(weights(run))
    inputs = torch.tensor((digits.data - digits.data.mean()) / digits.data.std()).float()
    expected = metrics.log_loss(digits.target, model(inputs).double().softmax(1).detach())
    assert result(run)["metrics"]["train/full_loss"] == pytest.approx(expected, rel=1e-5)


def test_the_weight_average_is_what_is_kept(fed):
    run, mean = train("trainer.ema_decay=0.7"), None
    for step, (model, _) in enumerate(reference(fed, lambda p: torch.optim.SGD(p, 0.02, 0.9)), 1):
        if mean is None:
            torch.manual_seed(0)
            mean = copy.deepcopy(MLP((1, 8, 8), 10).state_dict())
        decay = min(0.7, step / (step + 9))
        mean = {name: decay * mean[name] + (1 - decay) * value for name, value in model.state_dict().items()}
    torch.testing.assert_close(weights(run), mean, rtol=0, atol=1e-5)


@pytest.mark.parametrize("tracking", ["true", "false"])
def test_a_last_batch_of_one_does_not_crash_batch_norm(fed, tracking):
    options = f"model.batch_norm=true model.batch_norm_track_running_stats={tracking}"
    train(f"trainer.epochs=1 data.val_size=65 data.test_size={1797 - 65 - 97} {options}")
    assert [len(targets) for _, targets in fed] == [32, 32, 33]


def test_a_diverged_run_says_so_and_stays_so():
    for _ in range(2):
        assert "diverged" in error_of(train, "optimizer.lr=1e9")
    run = Path("outputs/run")
    assert result(run)["status"] == "diverged"
    assert "NaN" not in (run / "metrics.jsonl").read_text() + (run / "result.json").read_text()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_trains_in_it_and_resumes_exactly(precision):
    options = f"model.hidden=[16] device.precision={precision} trainer.max_batches=8"
    run, exact = train(options), train("model.hidden=[16] trainer.max_batches=8", "exact")
    assert 1e-7 < (weights(run)["head.weight"] - weights(exact)["head.weight"]).abs().max() < 2e-2
    train(f"{options} trainer.epochs=1", "parts")
    assert_same_run(train(options, "parts"), run)


def test_steps_that_fp16_skips_leave_no_momentum():
    write("loud.py", "import torch\ndef loss(**_): return lambda logits, targets: 1e3 * logits.float().square().mean()")
    run = train("device.precision=fp16 loss._target_=loud.loss trainer.max_batches=3 trainer.epochs=1")
    state = torch.load(run / "checkpoints/last.pt")
    assert state["scaler"]["scale"] == 2**13  # all three overflowed
    assert [entry["momentum_buffer"].abs().max() for entry in state["optimizer"]["state"].values()] == [0] * 6


def test_a_parameter_may_get_its_first_gradient_late():
    source = """
        from plainloop.models.mlp import MLP

        class Late(MLP):
            calls = 0

            def forward(self, x):
                self.calls += 1
                self.head.bias.requires_grad_(self.calls not in range(3, 10))
                return super().forward(x)
    """
    write("late.py", source)
    options = "model._target_=late.Late trainer.epochs=1"
    plain = train(f"{options} +optimizer.fused=false", "plain")
    torch.testing.assert_close(weights(train(options)), weights(plain), rtol=0, atol=1e-6)


def test_auto_precision_follows_the_hardware_and_the_data_and_is_kept_on_resume(monkeypatch):
    make_idx("data")
    images = "data=mnist data.root=data model.hidden=[] trainer.epochs=1"
    monkeypatch.setattr("plainloop.device.has_native_bf16", lambda where: True)
    cases = {"images": images, "digits": "", "regression": f"{images} loss=l1", "table": make_table()}
    chosen = {name: result(train(case, name))["provenance"]["precision"] for name, case in cases.items()}
    assert chosen == {"images": "bf16", "digits": "fp32", "regression": "fp32", "table": "fp32"}
    monkeypatch.setattr("plainloop.device.has_native_bf16", lambda where: False)
    assert "precision bf16" in command("train resume=outputs/images trainer.epochs=2")
    assert result(train(images, "older"))["provenance"]["precision"] == "fp32"


def test_a_gpu_gets_bf16_only_for_large_images(monkeypatch):
    monkeypatch.setattr("plainloop.device.has_native_bf16", lambda where: True)
    sides = [8, 32, 128, 224]
    assert [is_bf16_faster(torch.device("cpu"), side) for side in sides] == [False, True, True, True]
    assert [is_bf16_faster(torch.device("cuda"), side) for side in sides] == [False, False, False, True]
