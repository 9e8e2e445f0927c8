"""A run is its folder: however it is stopped, it continues to the same bits, and nothing else may use the folder."""

import contextlib
import errno
import io
import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import (
    FRAGILE,
    KILLED,
    TEXTBOOK,
    assert_same_run,
    command,
    error_of,
    finish,
    forget_modules,
    make_photos,
    make_table,
    own_loop,
    result,
    snapshot,
    start,
    train,
    weights,
    words,
    write,
)

from plainloop.runs import files
from plainloop.runs.folder import locked

HARD = (
    f"{FRAGILE} trainer.epochs=3 model.hidden=[32] model.dropout=0.2 model.batch_norm=true augment=crop"
    " augment.mixup=0.2 trainer.accumulate=2 trainer.warmup_epochs=1.5 trainer.ema_decay=0.9 trainer.log_every_steps=4"
)


@pytest.mark.parametrize(
    ("options", "fault", "batch"),
    [
        ("scheduler=none", "SIGTERM", 3),
        ("scheduler=step scheduler.step_size=1 optimizer=rmsprop", "SIGINT", 50),
        ("scheduler=cosine optimizer=adamw", "SIGTERM", 74),  # an epoch's last batch
        ("scheduler=one_cycle scheduler.cycle_momentum=true", "SIGTERM", 60),
        ("scheduler=plateau scheduler.patience=0 +scheduler.threshold=9", "SIGTERM", 111),  # the run's last batch
    ],
)
def test_a_signal_saves_and_the_printed_command_continues(options, fault, batch):
    whole = train(f"{HARD} {options}", "whole")
    write(f"fault-seed0-{batch}", fault)
    message = error_of(train, f"{HARD} {options}")
    assert result(Path("outputs/run"))["status"] == "interrupted"
    assert "Continuing after" in command("train " + message.splitlines()[-1].partition("train ")[2])
    assert_same_run(Path("outputs/run"), whole)


@pytest.mark.parametrize(("fault", "code"), [("SIGKILL", KILLED), ("SIGINT SIGINT", 130)])
def test_a_killed_run_continues_from_a_checkpoint_inside_the_epoch(fault, code):
    write("fault-seed0-56", fault)
    finish(start(f"{HARD} trainer.checkpoint_minutes=1e-9"), code)
    assert result(Path("outputs/run"))["status"] == "running"
    assert "Continuing after 1 epochs and 18 batches" in command(f"train {words(HARD, 'run')}")
    assert_same_run(Path("outputs/run"), train(HARD, "whole"))


class Killed(BaseException):
    pass


def test_a_kill_between_any_two_writes_loses_nothing(monkeypatch):
    options = "model.hidden=[8] model.dropout=0.2 trainer.max_batches=3 trainer.log_every_steps=2"
    whole, replace, writes = train(options, "whole"), Path.replace, []

    def dying(self, target):
        writes.append(target)
        if len(writes) > limit:  # from here on nothing reaches the disk, as after a kill
            raise Killed
        return replace(self, target)

    for limit in range(100):
        writes.clear()
        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(Path, "replace", dying)
            train(options, f"run{limit}")
            break
        with open(f"outputs/run{limit}/metrics.jsonl", "a") if limit > 5 else io.StringIO() as file:
            file.write('{"step": 9, "ba')
        assert_same_run(train(options, f"run{limit}"), whole)
    assert limit >= 11


def test_more_epochs_equal_the_longer_run_even_after_a_move():
    run = train(HARD)
    first = result(run)
    shutil.move(run, "elsewhere")
    command("train resume=elsewhere trust=samples.Fragile trainer.epochs=5")
    assert_same_run(Path("elsewhere"), train(f"{HARD} trainer.epochs=5", "long"))
    assert [result(Path("elsewhere"))[key] for key in ("id", "provenance")] == [first["id"], first["provenance"]]


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (lambda: train("scheduler=cosine optimizer.lr=0.5"), "optimizer.lr: 0.02 -> 0.5"),
        (lambda: train("scheduler=cosine trainer.epochs=1"), "trainer.epochs: 2 -> 1"),
        (lambda: train("scheduler=cosine trainer.epochs=3"), "schedule depends on the number of epochs"),
        (lambda: command("train resume=outputs/run seed=1"), "seed: 0 -> 1"),
        (lambda: command("train resume=outputs/run model=cnn"), "model: mlp -> cnn"),
    ],
)
def test_another_config_is_refused_by_name_and_changes_nothing(action, expected):
    before = snapshot(train("scheduler=cosine"))
    message = error_of(action)
    assert expected in message and "init_from=outputs/run" in message
    assert "already finished" in command("train resume=outputs/run scheduler=cosine")
    assert snapshot(Path("outputs/run")) == before


def test_changed_data_is_refused_and_moved_data_is_not():
    train(f"{make_table()} model=mlp")
    os.rename("plants.csv", "moved.csv")
    assert "plants.csv is not a file" in error_of(command, "train resume=outputs/run")
    command("train resume=outputs/run data.path=moved.csv trainer.epochs=3")
    write("moved.csv", Path("moved.csv").read_text().replace("white", "red", 1))
    assert "different data" in error_of(command, "train resume=outputs/run")


def test_edited_code_is_refused_also_in_a_module_that_the_model_imports():
    write("pkg/sizes.py", "WIDTH = 8")
    write("pkg/net.py", "from .sizes import WIDTH\nfrom plainloop.models.mlp import MLP")
    run = train("model._target_=pkg.net.MLP")
    assert {"plainloop/loop.py", "plainloop/models/mlp.py"} < result(run)["fingerprints"]["code"].keys()
    write("pkg/sizes.py", "WIDTH = 9")
    assert "before your edit: pkg/sizes.py" in error_of(train, "model._target_=pkg.net.MLP")
    forget_modules()
    assert "different code: pkg/sizes.py" in error_of(train, "model._target_=pkg.net.MLP")
    assert result(train("model._target_=pkg.net.MLP accept_code_change=true trainer.epochs=3"))["epochs"] == 3


def test_fine_tuning_keeps_the_head_only_for_the_same_classes():
    make_photos("two", ("blue", "red")), make_photos("other", ("blue", "green"))
    images = "data=images data.size=8 data.path"
    source = train(f"{images}=two", "source")
    for folder, kept in {"two": True, "other": False}.items():
        tuned = weights(train(f"{images}={folder} init_from={source} optimizer.lr=0", folder))
        assert tuned["linear1.weight"].equal(weights(source, "best")["linear1.weight"])
        assert tuned["head.weight"].equal(weights(source, "best")["head.weight"]) == kept
    assert "linear1.weight" in error_of(train, f"init_from={source}")


PARTS = """
    from torch import nn

    def encoder():
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 8))

    class Autoencoder(nn.Module):
        def __init__(self, **_):
            super().__init__()
            self.encoder, self.decoder = encoder(), nn.Linear(8, 64)

        def forward(self, x):
            return self.decoder(self.encoder(x))

    def classifier(num_classes, part, **_):
        model = nn.Sequential()
        model.add_module(part, encoder())
        model.add_module("head", nn.Linear(8, num_classes))
        return model
"""


def test_init_from_loads_part_of_a_model_and_says_which():
    write("parts.py", PARTS)
    source = train("model._target_=parts.Autoencoder loss._target_=samples.Shrink", "source")
    tuning = f"model._target_=parts.classifier init_from={source} optimizer.lr=0 +model.part"
    for part, layers in {"encoder": "", "trunk": "init_layers={trunk:encoder}"}.items():
        run = train(f"{tuning}={part} {layers}", part)
        assert f"  loaded: {part}\n  new: head\n  not used: decoder\n" in (run / "train.log").read_text()
        for name in ("1.weight", "3.bias"):
            assert weights(run)[f"{part}.{name}"].equal(weights(source, "best")[f"encoder.{name}"])
    one_layer = train(f"{tuning}=encoder init_layers=[encoder.1]", "one")
    assert "loaded: encoder.1\n  new: encoder.3, head" in (one_layer / "train.log").read_text()
    assert not weights(one_layer)["encoder.3.bias"].equal(weights(source, "best")["encoder.3.bias"])
    assert "init_layers={HERE:THERE}" in error_of(train, f"{tuning}=trunk")
    assert "Did you mean encoder?" in error_of(train, f"{tuning}=encoder init_layers=[encodr]")


@pytest.mark.parametrize("link", ["init_from=outputs/parent", "loop"])
def test_a_retrained_parent_is_refused_and_not_pooled_but_a_deleted_one_changes_nothing(link):
    if link == "loop":
        link = own_loop(
            "import plainloop\n" + TEXTBOOK.replace("):\n", "):\n    plainloop.load('outputs/parent')\n", 1)
        )
    small = "model.hidden=[8] trainer.max_batches=9"
    train(small, "parent"), train(f"{small} {link}", "children/first")
    shutil.rmtree("outputs/parent")
    assert "already finished" in command(f"train {words(f'{small} {link}', 'children/first')}")
    train(small, "parent")  # the same bits again
    assert "already finished" in command(f"train {words(f'{small} {link}', 'children/first')}")
    train(f"{small} trainer.epochs=6", "parent")
    assert "outputs/parent has other weights now" in error_of(train, f"{small} {link}", "children/first")
    train(f"{small} {link} seed=1", "children/second")
    assert "differ in their parents" in command("compare runs=outputs/children")


def test_a_second_process_is_turned_away():
    before = snapshot(train())
    with locked(Path("outputs/run")):
        assert "Another process is using outputs/run" in error_of(train, "trainer.epochs=3")
    assert snapshot(Path("outputs/run")) == before


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:9999] + b"?" + data[10000:]]
)
def test_a_damaged_checkpoint_is_named_and_the_advice_works(damage):
    run = train()
    last = run / "checkpoints/last.pt"
    last.write_bytes(damage(last.read_bytes()))
    before = snapshot(run)
    assert "last.pt is truncated or damaged" in error_of(train, "trainer.epochs=3")
    assert snapshot(run) == before
    shutil.copy(run / "checkpoints/best.pt", last)
    assert_same_run(train("trainer.epochs=3"), train("trainer.epochs=3", "whole"))


def test_a_full_disk_keeps_what_was_saved(monkeypatch):
    run, sync = train(), os.fsync
    before = snapshot(run)

    def full(file):
        if os.fstat(file).st_size > 100_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(file)

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", full)
        assert "No space left on device" in error_of(train, "trainer.epochs=3")
    after = snapshot(run)
    assert after.keys() == before.keys()
    assert all(after[path] == before[path] for path in before if path.parent.name in ("checkpoints", ".hydra"))
    assert after[run / "train.log"].startswith(before[run / "train.log"])
    assert_same_run(train("trainer.epochs=3"), train("trainer.epochs=3", "whole"))


def test_a_folder_with_someone_elses_config_is_not_overwritten():
    write("outputs/run/config.yaml", "mine: 1")
    assert "not a run folder" in error_of(train)
    assert Path("outputs/run/config.yaml").read_text() == "mine: 1"


@pytest.mark.parametrize("content", [torch.zeros(3), {"weight": torch.zeros(3)}])
def test_another_programs_checkpoint_is_named(content):
    run = train()
    torch.save(content, run / "checkpoints/last.pt")
    assert "last.pt is not a checkpoint of plainloop's" in error_of(train, "trainer.epochs=3")
