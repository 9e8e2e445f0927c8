"""Training and validating by steps, and when schedulers move."""

from pathlib import Path

import pytest
import torch
import yaml
from helpers import (
    FRAGILE,
    NOISY,
    TEXTBOOK,
    assert_same_run,
    command,
    error_of,
    own_loop,
    result,
    rows,
    train,
    weights,
    words,
    write,
)
from torch.optim import lr_scheduler, swa_utils

SMALL = f"{FRAGILE} model.hidden=[16] model.dropout=0.2 augment=crop trainer.max_batches=9"


def rates(run):
    return [row["batch/lr"] for row in rows(run, "batch/lr")]


@pytest.mark.parametrize(
    "options",
    [
        "scheduler=one_cycle",
        "scheduler=step scheduler.step_size=1 trainer.warmup_epochs=1.5",
        f"{NOISY} data.batch_size=8 data.workers=1 augment=none",
    ],
)
def test_how_often_a_run_validates_does_not_change_its_training(options):
    options = f"{SMALL} {options} trainer.log_every_steps=1"
    by_epochs = train(f"{options} trainer.epochs=3", "epochs")
    by_steps = train(f"{options} trainer.max_steps=27 trainer.val_every_steps=4", "steps")
    torch.testing.assert_close(weights(by_steps), weights(by_epochs), rtol=0, atol=0)
    assert rows(by_steps, "batch/loss") == rows(by_epochs, "batch/loss")
    assert [(row["epoch"], row["step"]) for row in rows(by_steps, "epoch")] == [*enumerate([*range(4, 27, 4), 27], 1)]
    assert result(by_steps)["stopped_by"] == "trainer.max_steps"


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ("trainer.max_steps=20", [9, 18, 20]),
        ("trainer.max_steps=3", [3]),
        ("trainer.val_every_steps=7", [7, 14, 18]),
        ("trainer.val_every_steps=99", [18]),
        ("trainer.max_steps=12 trainer.val_every_steps=6 trainer.accumulate=2", [6, 12]),
    ],
)
def test_each_validation_writes_an_epoch_row(options, steps):
    assert [row["step"] for row in rows(train(f"{SMALL} {options}"), "val/loss")] == steps


@pytest.mark.parametrize(
    ("options", "batches"),
    [
        ("trainer.val_every_steps=7 scheduler=cosine", [3, 6, 5, 9]),  # inside, a pass's end, an epoch's, the run's
        ("trainer.val_every_steps=2 trainer.accumulate=2 scheduler=step scheduler.step_size=1", [3, 5, 2]),
        ("scheduler=plateau scheduler.patience=0 +scheduler.threshold=9 trainer.val_every_steps=5", [7, 8]),
        ("data=dataset +data.train._target_=samples.Stream augment=none trainer.val_every_steps=3", [8, 4]),
    ],
)
def test_a_run_by_steps_resumes_exactly(options, batches):
    options = f"{SMALL} trainer.max_steps=23 trainer.log_every_steps=2 {options}"
    whole = train(options, "whole")
    for batch in batches:
        write(f"fault-seed0-{batch}", "SIGTERM")
        assert "Interrupted" in error_of(train, options)
    assert_same_run(train(options), whole)


def test_more_steps_equal_the_longer_run_unless_the_schedule_spans_it():
    options = f"{SMALL} trainer.val_every_steps=4 {own_loop(TEXTBOOK)}"
    train(f"{options} trainer.max_steps=8")
    assert_same_run(train(f"{options} trainer.max_steps=16"), train(f"{options} trainer.max_steps=16", "long"))
    train(f"{options} trainer.max_steps=8 scheduler=cosine", "cosine")
    assert "schedule depends" in error_of(train, f"{options} trainer.max_steps=16 scheduler=cosine", "cosine")


def test_patience_and_plateau_count_validations():
    options = f"{SMALL} trainer.max_steps=99 trainer.val_every_steps=2 optimizer.lr=1e-20 trainer.log_every_steps=2"
    run = train(f"{options} trainer.patience=3 scheduler=plateau scheduler.patience=0 +scheduler.eps=0")
    assert (rows(run)[-1]["step"], result(run)["stopped_by"]) == (8, "trainer.patience")
    assert rates(run) == [1e-20, 1e-20, 0.5e-20, 0.25e-20]


def test_a_search_prunes_an_own_loop_by_steps():
    write(
        "conf/search/rate.yaml",
        "# @package _global_\nsearch: {space: {optimizer.lr: {low: 1.0e-5, high: 0.1, log: true}}}",
    )
    options = f"{own_loop(TEXTBOOK)} model.hidden=[8] trainer.max_steps=20 trainer.val_every_steps=5"
    sizes = "+search.trials=6 +search.finalists=1 +search.final_seeds=1 hydra/launcher=basic"
    output = command(f"search search=rate {sizes} {words(options, 'run')}")
    ends = {(result(path)["stopped_by"], rows(path)[-1]["step"]) for path in Path("outputs/run/trials").iterdir()}
    assert ends >= {("pruning", 5), ("trainer.max_steps", 20)}
    command(f"train {output.rpartition('Train it with: ')[2]} name=winner")
    assert result(Path("outputs/winner"))["choices"]["loop"] == "mine"


def halving(step):
    return 0.5**step


HALVING = {"_target_": "test_steps.halving", "_partial_": True}
WARM_UP = {"_target_": "torch.optim.lr_scheduler.LinearLR", "total_iters": 3}
SCHEDULERS = {  # the YAML file's keys; and the torch scheduler, given the optimizer and the number of its moves
    "LambdaLR": ({"lr_lambda": HALVING}, lambda o, n: lr_scheduler.LambdaLR(o, halving)),
    "MultiplicativeLR": ({"lr_lambda": HALVING}, lambda o, n: lr_scheduler.MultiplicativeLR(o, halving)),
    "StepLR": ({"step_size": 2}, lambda o, n: lr_scheduler.StepLR(o, 2)),
    "MultiStepLR": ({"milestones": [1, 3]}, lambda o, n: lr_scheduler.MultiStepLR(o, [1, 3])),
    "ConstantLR": ({"total_iters": 2}, lambda o, n: lr_scheduler.ConstantLR(o, total_iters=2)),
    "LinearLR": ({}, lambda o, n: lr_scheduler.LinearLR(o)),
    "ExponentialLR": ({"gamma": 0.9}, lambda o, n: lr_scheduler.ExponentialLR(o, 0.9)),
    "PolynomialLR": ({"power": 2}, lambda o, n: lr_scheduler.PolynomialLR(o, power=2)),
    "CosineAnnealingLR": ({}, lambda o, n: lr_scheduler.CosineAnnealingLR(o, n)),
    "CosineAnnealingWarmRestarts": ({"T_0": 2}, lambda o, n: lr_scheduler.CosineAnnealingWarmRestarts(o, 2)),
    "OneCycleLR": ({}, lambda o, n: lr_scheduler.OneCycleLR(o, 0.02, total_steps=n)),
    "CyclicLR": ({"base_lr": 0.001, "step_size_up": 2}, lambda o, n: lr_scheduler.CyclicLR(o, 0.001, 0.02, 2)),
    "SequentialLR": (
        {"schedulers": [WARM_UP, {"_target_": "torch.optim.lr_scheduler.CosineAnnealingLR"}], "milestones": [3]},
        lambda o, n: lr_scheduler.SequentialLR(
            o, [lr_scheduler.LinearLR(o, total_iters=3), lr_scheduler.CosineAnnealingLR(o, n - 3)], [3]
        ),
    ),
    "ChainedScheduler": (
        {"schedulers": [WARM_UP, {"_target_": "torch.optim.lr_scheduler.ExponentialLR", "gamma": 0.9}]},
        lambda o, n: lr_scheduler.ChainedScheduler(
            [lr_scheduler.LinearLR(o, total_iters=3), lr_scheduler.ExponentialLR(o, 0.9)]
        ),
    ),
    "SWALR": ({"_target_": "torch.optim.swa_utils.SWALR", "swa_lr": 0.1}, lambda o, n: swa_utils.SWALR(o, 0.1)),
}


def test_every_scheduler_in_torch_is_tested():
    assert set(lr_scheduler.__all__) - SCHEDULERS.keys() == {"LRScheduler", "ReduceLROnPlateau"}  # that one is above


@pytest.mark.parametrize("interval", ["step", "epoch"])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_from_yaml_gives_torchs_rates_across_a_resume(name, interval):
    keys, make = SCHEDULERS[name]
    write("conf/scheduler/mine.yaml", yaml.safe_dump({"_target_": f"torch.optim.lr_scheduler.{name}"} | keys))
    options = f"{FRAGILE} model.hidden=[] trainer.max_batches=2 trainer.epochs=5 trainer.log_every_steps=1"
    options += f" --config-dir conf scheduler=mine scheduler.interval={interval}"
    write("fault-seed0-5", "SIGTERM")
    error_of(train, options)
    run = train(options)

    optimizer = torch.optim.SGD([torch.ones(1)], 0.02, 0.9)
    scheduler, expected = make(optimizer, 10 if interval == "step" else 5), []
    for step in range(10):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if interval == "step" or step % 2:
            scheduler.step()
    assert rates(run) == expected
    assert f"Scheduler: {name}, moved each {interval}" in (run / "train.log").read_text()


@pytest.mark.parametrize(
    ("options", "interval"),
    [
        ("scheduler=one_cycle +scheduler.total_steps=222", "step"),
        ("scheduler=cosine", "step"),
        ("scheduler=cosine +scheduler.T_max=10", "epoch"),
        ("scheduler=step", "epoch"),
    ],
)
def test_the_interval_that_a_scheduler_has_by_default(options, interval):
    run = train(f"{options} model.hidden=[] trainer.max_batches=2 trainer.log_every_steps=1")
    assert f"moved each {interval}" in (run / "train.log").read_text()
    assert (rates(run)[0] != rates(run)[1]) == (interval == "step")


@pytest.mark.parametrize("length", ["trainer.max_steps=10", "trainer.max_steps=4 scheduler.pct_start=0.25"])
def test_a_cycle_that_rises_for_exactly_one_step_starts_at_its_peak(length):
    run = train(f"scheduler=linear optimizer.lr=0.1 trainer.log_every_steps=1 {length}")
    rates = [row["batch/lr"] for row in rows(run, "batch/lr")]
    assert rates[0] == pytest.approx(0.1, rel=1e-4) and rates == sorted(rates, reverse=True)
