"""model=table, its recipe and its optimizer."""

import copy
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    KILLED,
    assert_same_run,
    command,
    error_of,
    finish,
    make_table,
    result,
    rows,
    start,
    train,
    wait_for,
    write,
)
from torch import nn

import plainloop
from plainloop.muon import NEWTON_SCHULZ, Muon, orthogonalized

AUTO = "trainer.epochs=auto"


def save_generated(count, columns, label):
    x = np.random.default_rng(0).normal(size=(count, columns)).round(3)
    lines = [",".join([*map(str, row), label(row)]) for row in x]
    write("t.csv", "\n".join([",".join([*(f"x{index}" for index in range(columns)), "y"]), *lines]))
    return "data=table data.path=t.csv data.target=y"


def test_a_table_gets_the_recipe_and_any_other_model_the_usual_defaults():
    recipe = command("train data=table --cfg job --resolve")
    assert all(part in recipe for part in ["TableNet", "Muon", "epochs: auto", "batch_size: 256"])
    usual = command("train data=table model=mlp --cfg job --resolve")
    assert all(part in usual for part in ["optim.SGD", "ConstantLR", "epochs: 20", "batch_size: 64"])
    assert "needs data=table" in error_of(train, "model=table")


@pytest.mark.parametrize("optimizer", ["muon", "sgd", "adamw", "rmsprop"])
def test_it_learns_with_any_optimizer(optimizer):
    """The commonest class is about half of the rows."""
    assert result(train(f"{make_table()} {AUTO} optimizer={optimizer}"))["metrics"]["test/accuracy"] > 0.7


def test_the_steps_follow_the_datas_size_unless_a_length_is_given():
    def steps(count, options=AUTO):
        data = save_generated(count, 2, lambda row: "ab"[int(row[0] > 0)])
        run = train(f"{data} data.val_size=10 data.test_size=0 model.hidden=[] {options}", f"{count}-{len(options)}")
        return [row["step"] for row in rows(run, "epoch")]

    assert steps(35) == list(range(5, 101, 5))
    assert steps(410) == list(range(20, 401, 20))
    assert steps(410, f"{AUTO} trainer.max_steps=40") == list(range(2, 41, 2))
    assert steps(410, "trainer.epochs=3") == [2, 4, 6]


def test_it_finds_a_narrow_band_among_useless_columns():
    data = save_generated(1500, 20, lambda row: "ab"[int(0.3 < row[7] < 0.8)])
    assert result(train(f"{data} {AUTO} trainer.max_steps=200"))["metrics"]["test/accuracy"] > 0.96


def test_a_wide_table_is_cut_to_its_most_telling_columns():
    data = save_generated(150, 1500, lambda row: "ab"[int(row[900] > 0)])
    run = train(f"{data} {AUTO} trainer.max_steps=60")
    assert result(run)["metrics"]["test/accuracy"] >= 0.9
    assert "reads the 100 most telling of 1,500 columns" in (run / "train.log").read_text()


@pytest.mark.parametrize("ignored", ["[price,width]", "[price,colour,garden]"])
def test_only_categories_or_only_numbers_train_and_export(ignored):
    run = train(f"{make_table()} data.ignore={ignored}")
    assert "model.onnx" in command(f"export run={run}")


def test_members_train_on_rows_of_their_own_and_predict_together():
    model = plainloop.load(train(f"{make_table()} model.noise=0")).model
    inputs = torch.randn(7, 14)
    each = model.each_member(inputs.expand(4, -1, -1))
    assert torch.allclose(model(inputs).softmax(1), each.softmax(2).mean(0), atol=1e-6)
    assert torch.allclose(model.train()(inputs), each[[0, 0, 1, 1, 2, 2, 3], range(7)], atol=1e-6)


def test_a_killed_run_continues_exactly():
    options = f"{make_table()} {AUTO} trainer.max_steps=400 device.threads=1"
    process = start(options, "killed")
    wait_for(Path("outputs/killed/checkpoints/last.pt").exists)
    os.kill(process.pid, 9)
    finish(process, KILLED)
    assert result(Path("outputs/killed"))["status"] == "running"
    assert_same_run(train(options, "killed"), train(options, "whole"))


def test_orthogonalizing_equals_the_plain_iteration():
    a, b, c = NEWTON_SCHULZ
    torch.manual_seed(0)
    for shape in [(3, 8, 40), (40, 8), (16, 16)]:
        matrices = torch.randn(shape)
        x = (matrices / torch.linalg.matrix_norm(matrices, keepdim=True)).double()
        for _ in range(4):
            gram = x @ x.mT
            x = a * x + (b * gram + c * gram @ gram) @ x
        assert torch.allclose(orthogonalized(matrices), x.float(), atol=1e-3)
    rank_one = torch.linalg.svdvals(orthogonalized(torch.randn(64, 1) @ torch.randn(1, 500)))
    assert 0.6 < rank_one[0] < 1.3 and rank_one[1] < 0.05
    assert orthogonalized(torch.zeros(4, 4)).count_nonzero() == 0


def test_muon_steps_hidden_weights_as_torchs_does_and_the_rest_as_adamw():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 16), nn.Tanh(), nn.Linear(16, 3))
    twin = copy.deepcopy(model)
    first_weights = model[0].weight.detach().clone()
    settings = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(model.parameters(), model, **settings),
        torch.optim.Muon([twin[0].weight], ns_steps=4, adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(list(twin.parameters())[1:], betas=(0.9, 0.99), **settings),
    ]
    for _ in range(3):
        for ours, theirs in zip(model.parameters(), twin.parameters()):
            ours.grad = torch.randn_like(ours)
            theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    change = (model[0].weight - first_weights).norm()
    assert (model[0].weight - twin[0].weight).norm() < 0.05 * change  # torch's rounds to bfloat16
    for ours, theirs in list(zip(model.parameters(), twin.parameters()))[1:]:
        assert torch.allclose(ours, theirs, atol=1e-6)


def test_muon_trains_a_cnn():
    assert result(train("model=cnn optimizer=muon"))["metrics"]["test/accuracy"] > 0.9
