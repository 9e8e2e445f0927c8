"""Every option works, and every mistake is named before training."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    MAIN,
    ROOT,
    assert_same_run,
    command,
    error_of,
    make_idx,
    make_photos,
    make_table,
    result,
    rows,
    train,
    weights,
    write,
)

OPTIONS = sorted(f"{p.parent.name}={p.stem}" for p in ROOT.glob("conf/*/*.yaml") if p.parent.name != "search")
TUTORIAL = """
    import torch

    class Net(torch.nn.Module):
        def __init__(self, num_features, num_classes):
            super().__init__()
            self.hidden, self.out = torch.nn.Linear(num_features, 32), torch.nn.Linear(32, num_classes)

        def forward(self, x):
            logits = self.out(torch.relu(self.hidden(x)))
            return logits, torch.log_softmax(logits, dim=1)
"""


def own_model(source=TUTORIAL):
    write("mine.py", source)
    write("conf/model/mine.yaml", "_target_: mine.Net")
    return "--config-dir conf model=mine"


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_takes_a_step(option, monkeypatch, fake_cifar):
    monkeypatch.setenv("PLAINLOOP_DATA", "data")
    present = {"device=cuda": torch.cuda.is_available(), "device=mps": torch.backends.mps.is_available()}
    if not present.get(option, True):
        assert f"{option} was asked for" in error_of(train, option)
        return
    make_idx("data"), make_idx("data", "FashionMNIST"), make_photos(), fake_cifar("data")
    np.savez("a.npz", x=np.arange(200.0).reshape(50, 4), y=np.arange(50) % 2)
    if option == "loss=none":
        assert "no criterion" in error_of(train, option)
        return
    needs = {
        "data=table": make_table(),
        "data=images": "data.path=photos",
        "data=arrays": "data.path=a.npz",
        "data=dataset": "+data.train={_target_:samples.Pairs,noise:0} data.workers=0",
        "model=table": make_table(),
        "model=fast_cnn": "data=mnist",
        "model=pretrained": "model.weights=false model.input_size=32",
    }
    small = "trainer.epochs=1 trainer.max_batches=2 data.batch_size=4 data.val_size=8"
    run = train(f"{option} {needs.get(option, '')} {small}")
    state = torch.load(run / "checkpoints/last.pt", weights_only=True)
    assert result(run)["status"] == "finished" and state["progress"]["step"] == 2
    assert rows(run)[0]["batch/grad_norm"] > 0


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("model=mpl", "model=mpl does not exist. Choose from: cnn, fast_cnn, mlp"),
        ("modle=mlp", "Did you mean model?"),
        ("optimizer.lrr=1", "Did you mean optimizer.lr?"),
        ("optimizer=adam optimizer.momentum=0.5", "not a key of the chosen optimizer"),
        ("lr=1", "Did you mean optimizer.lr?"),
        ("trainer.batch_size=8", "Did you mean data.batch_size?"),
        ("data.path=a.csv", "goes with data=arrays or data=images or data=table"),
        ("--epochs 3", "Settings are typed as KEY=VALUE"),
        ("model.hidden=64", "should be a list, such as [64]"),
        ("model.hidden=[64, 32]", "Leave out spaces"),
        ("+trainer.epoch=3", "Did you mean epochs?"),
        ("+epochs=3", "Did you mean trainer.epochs?"),
        ("+model.hiden=[3]", "Did you mean hidden?"),
        ("trainer.epochs=0", "trainer.epochs=0 is not allowed"),
        ("optimizer.lr=-1", "optimizer.lr=-1 is not allowed"),
        ("optimizer.lr=fast", "optimizer.lr=fast is not allowed"),
        ("optimizer.momentum=-1", "momentum"),
        ("model.dropout=1", "model.dropout=1 is not allowed"),
        ("model.hidden=[0]", "model.hidden=[0] is not allowed"),
        ("model.activation=relo", "'relu'"),
        ("loss.label_smoothing=-0.1", "loss.label_smoothing"),
        ("loss.weight=[1,2]", "one number per class"),
        ("device.precision=fp8", "device.precision=fp8"),
        ("seed=-1", "seed=-1"),
        ("data.batch_size=0", "data.batch_size=0"),
        ("data.val_size=1.5", "data.val_size=1.5"),
        ("data.val_size=5000", "data.val_size=5000 is too large"),
        ("data.fold=5", "data.fold=5 does not exist"),
        ("data=table", "data.path needs a value"),
        ("trainer.monitor=test/accuracy", "Choose from: val/accuracy"),
        ("data.val_size=0 trainer.patience=2", "need data.val_size above 0"),
        ("model=cnn model.channels=[4,4,4,4]", "model.channels"),
        ("model.batch_norm=true data.batch_size=1", "Raise data.batch_size"),
        ("model._target_=nowhere.Net", "model._target_=nowhere.Net cannot be imported"),
        ("trainer.param_groups=[{match:nothing}]", "linear1.weight"),
        ("trainer.param_groups=[{match:head.bias,lrr:1}]", "Did you mean lr?"),
        ("logger=wandb logger.mode=online", "wandb login"),
        ("trainer.monitor=val/acuracy", "Did you mean val/accuracy?"),
        ("trainer.max_steps=0", "trainer.max_steps=0 is not allowed"),
        ("scheduler.interval=batch", "'step' or 'epoch'"),
        ("scheduler=plateau scheduler.interval=step", "cannot move each step"),
        ("scheduler=one_cycle +scheduler.total_steps=20", "moves it 74 times"),
        ("+loop.rho=1", "loop.rho is not a setting of fit"),
        ("+loss.task=ranking", "loss.task=ranking is not allowed"),
        ("init_layers=[head]", "Add init_from=RUN"),
        ("device.compile_mode=reduce-overhead", "Add device.compile=true"),
        ("model.batch_norm=flase", "model.batch_norm=flase is not allowed"),
        ("search=mlp", "plainloop search"),
        ("seed=0,1", "--multirun"),
        ("model.hidden=[1,", "model.hidden"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(overrides, expected):
    assert expected in error_of(train, overrides)
    assert not Path("outputs/run").exists()


def test_a_tutorial_module_trains_unchanged_under_both_losses():
    run = train(f"{own_model()} trainer.epochs=5")
    assert result(run)["metrics"]["test/accuracy"] > 0.9
    assert list(weights(run)) == ["hidden.weight", "hidden.bias", "out.weight", "out.bias"]
    assert_same_run(run, train(f"{own_model()} trainer.epochs=5 loss=nll", "nll"))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("logits, torch.log_softmax(logits, dim=1)", "logits.softmax(1)", "ends in softmax"),
        ("logits, torch.log_softmax(logits, dim=1)", "logits.softmax(0)", "ends in softmax"),
        ("32, num_classes)", "32, 3)", "the data needs (10,)"),
    ],
)
def test_a_wrong_model_is_stopped(old, new, expected):
    assert expected in error_of(train, own_model(TUTORIAL.replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new", "kind", "expected"),
    [
        ("self.hidden(x)", "self.hiden(x)", AttributeError, "hiden"),
        ("Linear(num_features,", "Linear(784,", RuntimeError, "shapes cannot be multiplied"),
        ("Linear(32,", "Linear(31,", RuntimeError, "shapes cannot be multiplied"),
    ],
)
def test_a_bug_keeps_its_traceback(old, new, kind, expected):
    with pytest.raises(kind, match=expected) as raised:
        train(own_model(TUTORIAL.replace(old, new)))
    assert any(entry.path.name == "mine.py" for entry in raised.traceback)


def test_an_annotation_binds_wherever_the_class_lives_unless_it_is_loose():
    source = """
        from typing import Literal
        import torch

        class Net(torch.nn.Linear):
            def __init__(self, num_features, num_classes, kind: Literal["a", "b"] = "a", bias: bool = True,
                         padding: int = 0, width: int = None, sizes: tuple = ()):
                super().__init__(num_features, num_classes, bias)
                assert (padding, width, sizes) == ("same", None, [1])
    """
    options = own_model(source) + " +model.padding=same +model.width=null +model.sizes=[1] debug=one_batch"
    assert list(weights(train(f"{options} +model.bias=no"))) == ["weight"]
    assert "model.kind=c is not allowed" in error_of(train, f"{options} +model.kind=c")
    assert "model.bias=flase is not allowed" in error_of(train, f"{options} +model.bias=flase")


def test_flags_may_stand_anywhere_and_nothing_is_patched_while_training():
    source = """
        import argparse, sys, torch

        class Net(torch.nn.Linear):
            def __init__(self, num_features, num_classes):
                super().__init__(num_features, num_classes)
                assert argparse.ArgumentParser.parse_args.__name__ == "parse_args"
                assert argparse.ArgumentParser.error.__module__ == "argparse" and "model=mine" not in sys.argv
    """
    assert result(train(f"seed=1 {own_model(source)} debug=one_batch"))["status"] == "finished"
    assert "--multirun" in subprocess.run([*MAIN, "--hydra-help"], capture_output=True, text=True).stdout


def test_mlp_settings_reach_its_layers():
    from plainloop.models.mlp import MLP

    assert [type(layer).__name__ for layer in MLP((4,), 3, hidden=[])] == ["Flatten", "Linear"]
    options = {"batch_norm": True, "batch_norm_eps": 0.5, "batch_norm_momentum": 0.3, "batch_norm_affine": False}
    model = MLP((400,), 3, [200], "tanh", "normal", 0.2, dropout=0.4, input_dropout=0.1, **options)
    kinds = ["Flatten", "Dropout", "Linear", "BatchNorm1d", "Tanh", "Dropout", "Linear"]
    assert [type(layer).__name__ for layer in model] == kinds
    assert (model.norm1.eps, model.norm1.momentum, model.norm1.weight) == (0.5, 0.3, None)
    assert (model.input_dropout.p, model.dropout1.p) == (0.1, 0.4)
    assert model.linear1.weight.std().item() == pytest.approx(0.2, rel=0.02) and not model.linear1.bias.any()


def test_resnet_20_has_its_published_size():
    from plainloop.models.resnet import ResNet

    assert round(sum(p.numel() for p in ResNet((3, 32, 32), 10).parameters()), -4) == 270_000


def test_debug_presets():
    assert rows(train("debug=overfit trainer.epochs=60"), "epoch")[-1]["val/accuracy"] == 1
    assert "aten::addmm" in (train("+debug=profiler", "profile") / "trace.json").read_text()
    nan_gradient = TUTORIAL.replace("return logits,", "return logits + (logits * 0).sqrt(),")
    with pytest.raises(RuntimeError, match="returned nan"), pytest.warns(UserWarning):
        train(f"{own_model(nan_gradient)} debug=anomaly", "anomaly")
    assert result(Path("outputs/anomaly"))["status"] == "failed"


@pytest.mark.parametrize(
    ("argument", "expected"), [("--help", "optimizer: adam"), ("--cfg=job", "lr: 0.02"), ("a=1", "")]
)
def test_help_and_mistakes_do_not_wait_for_torch(argument, expected):
    done = subprocess.run([sys.executable, "-X", "importtime", MAIN[1], argument], capture_output=True, text=True)
    assert expected in done.stdout and "hydra" in done.stderr and " torch\n" not in done.stderr


def test_unnamed_runs_get_their_own_folders():
    for _ in range(2):
        command("train debug=one_batch")
    assert len(list(Path("outputs").iterdir())) == 2


def test_paths_with_spaces_accents_and_equals_signs():
    make_table("my données/a=b (1).csv")
    run = train("data=table 'data.path=my données/a=b (1).csv' data.target=kind", name="'été 1'")
    assert "already finished" in command("train 'resume=outputs/été 1'")
    assert not run.exists()


@pytest.mark.parametrize(
    ("overrides", "threads"),
    [
        ("", 1),
        ("device.threads=2", 2),
        ("model=cnn", 3),
        ("data.batch_size=512", 3),
        ("data.batch_size=128 data=dataset +data.train._target_=samples.Pictures data.workers=0", 1),
    ],
)
def test_only_a_small_mlp_gets_one_thread(overrides, threads, monkeypatch):
    monkeypatch.setattr("plainloop.device.ALL_THREADS", 3)
    assert result(train(f"debug=one_batch {overrides}"))["provenance"]["threads"] == torch.get_num_threads() == threads
    torch.set_num_threads(1)


def test_models_data_and_losses_know_nothing_of_hydra_wandb_or_run_folders():
    program = "import sys, pkgutil, plainloop.losses, plainloop.metrics, plainloop.models as m, plainloop.data as d\n"
    program += "[__import__(i.name) for p in (m, d) for i in pkgutil.walk_packages(p.__path__, p.__name__ + '.')]\n"
    imported = subprocess.check_output([sys.executable, "-c", program + "print(*sys.modules)"], cwd=ROOT / "src")
    assert b"plainloop.data.table" in imported.split()
    assert not {b"hydra", b"omegaconf", b"wandb", b"plainloop.runs", b"plainloop.config"} & set(imported.split())
