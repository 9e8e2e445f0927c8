"""Muon with any model and feature, and the network of the fast recipes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same_run, finish, result, rows, torchrun, train, weights, write
from scipy.ndimage import gaussian_filter
from torch import nn

from plainloop.models.whitened_cnn import Whiten, WhitenedCNN
from plainloop.muon import Muon

MUON = "optimizer=muon model=resnet model.depth=14 model.width=4 trainer.max_batches=4"
HEAD_FIRST = """
from torch import nn

class Net(nn.Module):
    def __init__(self, num_features, num_outputs):
        super().__init__()
        self.head = nn.Linear(24, num_outputs)
        self.hidden = nn.Linear(num_features, 24)

    def forward(self, inputs):
        return self.head(self.hidden(inputs).relu())
"""


def test_weights_of_one_shape_step_as_they_would_alone():
    def stepped(make_groups):
        torch.manual_seed(0)
        model = nn.Sequential(*(nn.Conv2d(4, 4, 3, padding=1) for _ in range(4))).to(memory_format=torch.channels_last)
        optimizer = Muon(make_groups(list(model.parameters())), model, weight_decay=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(2, 4, 5, 5)).square().sum().backward()
            optimizer.step()
        return model.state_dict()

    alone = stepped(lambda parameters: [{"params": [parameter]} for parameter in parameters])
    torch.testing.assert_close(stepped(list), alone, rtol=0, atol=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_muon_resumes_exactly_and_obeys_schedules_and_groups(precision):
    options = f"{MUON} device.precision={precision} scheduler=step scheduler.step_size=1 scheduler.gamma=0.5"
    options += " trainer.log_every_steps=1 'trainer.param_groups=[{match:stem.0.*,lr:0}]'"
    first = weights(train(f"{options} trainer.epochs=1"))
    run = train(options)
    assert_same_run(run, train(options, "whole"))
    rates = [row["batch/lr"] for row in rows(run, "batch/lr")]
    assert rates[-1] == rates[0] / 2
    moved = {name for name, value in weights(run).items() if not value.equal(first[name])}
    assert "stem.0.weight" not in moved and {"stage1.0.residual.0.weight", "head.bias"} <= moved


def test_muon_on_two_ranks_follows_one_process():
    options = "optimizer=muon model.hidden=[16,16,16] trainer.max_batches=4"
    finish(torchrun(options))
    torch.testing.assert_close(weights(Path("outputs/run")), weights(train(options, "one")), rtol=0, atol=1e-3)


def test_whitening_decorrelates_smooth_colour_images():
    noise = np.random.default_rng(0).normal(size=(64, 3, 16, 16))
    images = gaussian_filter(noise + 2 * noise.mean(axis=1, keepdims=True), (0, 0, 1, 1), mode="wrap")
    whiten = Whiten(3)
    values = nn.functional.conv2d(torch.tensor(images).float(), whiten.filters).transpose(0, 1).flatten(1)
    assert (values.corrcoef() - torch.eye(12)).abs().max() < 0.1


@pytest.mark.parametrize("shape", [(1, 2, 2), (1, 8, 8), (3, 32, 32), (5, 9, 40)])
def test_the_network_takes_any_images(shape):
    assert WhitenedCNN(shape, 7, width=4)(torch.randn(2, *shape)).shape == (2, 7)


@pytest.mark.parametrize("experiment", ["cifar10_fast", "fashion_cnn"])
def test_a_recipe_learns_from_arrays(experiment):
    labels = np.arange(300) % 2
    images = np.random.default_rng(0).integers(0, 100, (300, 12, 12, 3), np.uint8)
    images[labels == 1, ::2] += 100
    np.savez("stripes.npz", x=images, y=labels)
    options = f"experiment={experiment} data=arrays data.path=stripes.npz model.width=4 data.batch_size=8"
    assert result(train(options))["metrics"]["test/accuracy"] == 1


def test_the_output_layer_gets_adamw_wherever_it_is_declared():
    write("own.py", HEAD_FIRST)
    run = train("optimizer=muon ~model +model._target_=own.Net")
    states = torch.load(run / "checkpoints/last.pt")["optimizer"]["state"].values()
    assert [state["momentum_buffer"].shape for state in states if "momentum_buffer" in state] == [(24, 64)]
