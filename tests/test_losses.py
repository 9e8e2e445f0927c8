"""A loss behaves the same wherever its class lives."""

import inspect

import numpy as np
import pytest
import torch
from helpers import (
    TEXTBOOK,
    assert_same_run,
    checkpoint,
    error_of,
    make_table,
    own_loop,
    result,
    rows,
    train,
    weights,
    write,
)
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn.functional import cross_entropy, one_hot

from plainloop.data.spec import Spec
from plainloop.losses import LogSoftmaxNLL, ScalarLoss, class_weights

SPEC = Spec("classification", [4], "float32", 3, list("abc"))
SMALL = "model.hidden=[16] trainer.max_batches=9"
WEIGHTED = f"{SMALL} loss.weight=[9,1,1,1,1,1,1,1,1,0] loss.label_smoothing=0.2"
OWN = """
    import torch
    from torch import nn
    from torch.nn.functional import cross_entropy

    class Derived(nn.CrossEntropyLoss):
        pass

    class Plain(nn.Module):
        def __init__(self, label_smoothing):
            super().__init__()
            self.smoothing = label_smoothing

        def forward(self, output, targets):
            return cross_entropy(output, targets, label_smoothing=self.smoothing)

    class Weighing(nn.Module):
        def __init__(self, weight, label_smoothing):
            super().__init__()
            self.register_buffer("weight", torch.as_tensor(weight))

        def forward(self, output, targets):
            return cross_entropy(output, targets)

    class Squared(nn.MSELoss):
        pass

    class Naive(nn.Module):
        task = "regression"

        def forward(self, output, targets):
            return (output - targets).square().mean()

    class Flat(nn.Linear):
        def __init__(self, num_features, **_):
            super().__init__(num_features, 1)

        def forward(self, x):
            return super().forward(x)[:, 0]

    class Taught(nn.Module):
        def __init__(self, **_):
            super().__init__()
            self.teacher = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, 10), nn.Dropout()).eval()
            nn.init.zeros_(self.teacher[2].bias)

        def forward(self, output, targets, inputs):
            gap = (output - self.teacher(inputs)).square().mean()
            modes = {"teacher_trains": self.teacher[3].training, "trains": self.training}
            parts = {name: torch.tensor(float(mode)) for name, mode in modes.items()}
            return {"loss": cross_entropy(output, targets) + gap} | parts
"""


def smoothed(output, targets):
    return cross_entropy(output, targets, label_smoothing=0.3)


@pytest.mark.parametrize(
    ("loss", "smoothing"),
    [
        (torch.nn.CrossEntropyLoss(), 0),
        (LogSoftmaxNLL(), 0),
        (torch.nn.CrossEntropyLoss(label_smoothing=0.3), 0.3),
        (smoothed, 0.3),
    ],
)
def test_class_weights_give_the_weighted_mean_of_the_samples_losses(loss, smoothing):
    targets = torch.tensor([0] * 7 + [1] * 2 + [2])
    logits = torch.randn(10, 3, generator=torch.Generator().manual_seed(0))
    criterion = ScalarLoss(loss, SPEC, class_weights("balanced", targets.bincount()))

    def each(labels):
        return cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing).numpy()

    sample_weights = compute_sample_weight("balanced", targets)
    assert criterion(logits, targets) == pytest.approx(np.mean(each(targets) * sample_weights))
    mixed = 0.7 * one_hot(targets) + 0.3 * one_hot(targets.roll(1))
    expected = 0.7 * each(targets) * sample_weights + 0.3 * each(targets.roll(1)) * np.roll(sample_weights, 1)
    assert criterion(logits, mixed) == pytest.approx(expected.mean())
    assert criterion.eval()(logits, targets) == pytest.approx(each(targets).mean())


def test_class_weights_reach_any_loss():
    write("own.py", OWN)
    shipped = train(WEIGHTED, "shipped")
    assert_same_run(train(f"{WEIGHTED} loss._target_=own.Derived", "derived"), shipped)
    plain = train(f"{WEIGHTED} loss._target_=own.Plain", "plain")
    torch.testing.assert_close(weights(plain), weights(shipped), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("typed", "expected"), [("[2,1]", [2, 1]), ("0.5", 0.5), ("balanced", pytest.approx([1] * 10, abs=0.05))]
)
def test_a_loss_with_a_weight_argument_gets_the_key(typed, expected):
    write("own.py", OWN)
    state = checkpoint(train(f"debug=one_batch loss._target_=own.Weighing loss.weight={typed}"))["criterion"]
    assert list(state) == ["loss.weight"] and state["loss.weight"].tolist() == expected


def test_a_copy_of_a_shipped_loss_in_another_module_trains_alike():
    write("own.py", "from torch import Tensor, nn\n" + inspect.getsource(LogSoftmaxNLL))
    write(
        "pair.py",
        "from plainloop.models.mlp import MLP\nclass Net(MLP):\n  forward = lambda s, x: (MLP.forward(s, x), 0)",
    )
    options = f"{SMALL} loss=nll model._target_=pair.Net device.precision=bf16"
    assert_same_run(train(f"{options} loss._target_=own.LogSoftmaxNLL"), train(options, "shipped"))


def test_a_subclass_of_mse_regresses_and_a_loss_that_broadcasts_is_stopped():
    write("own.py", OWN)
    options = make_table() + " data.ignore=[kind] data.target=price loss=mse model._target_=own.Flat"
    assert_same_run(train(f"{options} loss._target_=own.Squared"), train(options, "shipped"))
    assert "broadcast" in error_of(train, f"{options} loss._target_=own.Naive", "naive")
    assert (
        result(train(f"{options} loss._target_=torch.nn.PoissonNLLLoss +loss.task=regression", "key"))["monitor"]
        == "val/mae"
    )


def test_a_teacher_inside_a_loss_stays_as_it_was_and_the_textbook_loop_logs_the_parts():
    write("own.py", OWN)
    run = train(f"{SMALL} loss._target_=own.Taught {own_loop(TEXTBOOK)}")
    for row in rows(run, "epoch"):
        assert [row[f"{split}/{name}"] for split in ("train", "val") for name in ("teacher_trains", "trains")] == [
            0,
            1,
            0,
            0,
        ]
    state = checkpoint(run)["criterion"]
    assert not state["loss.teacher.1.running_mean"].any() and not state["loss.teacher.2.bias"].any()
