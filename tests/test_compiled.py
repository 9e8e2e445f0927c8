"""device.compile=true gives the eager run's numbers. Graphs run on a stand-in, and on a GPU if there is one."""

import os

import graph_stand_in
import pytest
import torch
from helpers import assert_same_run, finish, rows, start, train, weights, write

MODEL = """
    import random, torch
    from plainloop.models.mlp import MLP

    class Own(MLP):
        def forward(self, x):
            x = {inputs}
            return super().forward(x)
"""


def own_model(inputs):
    write("own.py", MODEL.format(inputs=inputs))
    return "model._target_=own.Own"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def graphs(request, monkeypatch):
    if request.param == "cuda":
        return "device=cuda device.deterministic=true"
    graph_stand_in.install(monkeypatch)
    return "device=cpu"


@pytest.mark.parametrize(
    "options",
    [
        "model.dropout=0.2 model.batch_norm=true scheduler=one_cycle scheduler.cycle_momentum=true",
        "model=cnn model.channels=[4] optimizer=adam augment=crop_flip augment.cutmix=1 scheduler=step",
        "trainer.accumulate=5 trainer.clip_norm=0.1 loss.weight=balanced trainer.ema_decay=0.9",
        "model.hidden=[8] device.precision=bf16 trainer.accumulate=3",
        "model.hidden=[8] device.precision=fp16 loss=mse",
    ],
)
def test_a_graph_equals_the_eager_run_and_resumes_exactly(graphs, options):
    eager, replayed = train(f"{graphs} {options}", "eager"), train(f"{graphs} {options} device.compile=true")
    assert "replayed as a CUDA graph" in (replayed / "train.log").read_text()
    assert_same_run(replayed, eager)
    if "one_cycle" not in options:
        train(f"{graphs} {options} device.compile=true trainer.epochs=1", "parts")
        assert_same_run(train(f"{graphs} {options} device.compile=true", "parts"), eager)


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ("x * random.random()", "random numbers on the CPU"),
        ("x * (len(x.nonzero()) > 0)", "waits for the GPU"),
        ("x / x.max().item()", ""),
    ],
)
def test_a_model_that_cannot_be_captured_runs_eagerly_and_says_so(graphs, inputs, reason):
    options = f"{graphs} {own_model(inputs)} model.batch_norm=true trainer.accumulate=3"
    run = train(f"{options} device.compile=true")
    assert reason in (run / "train.log").read_text().split("The step runs eagerly")[1].splitlines()[0]
    assert_same_run(run, train(options, "eager"))


@pytest.mark.parametrize("inputs", ["x", "(x + 0, torch._dynamo.graph_break())[0]"], ids=["whole", "break"])
def test_the_compiled_cpu_step_follows_the_eager_one_and_resumes_exactly(inputs):
    options = (
        f"{own_model(inputs)} model.hidden=[16] model.batch_norm=true trainer.accumulate=2 trainer.warmup_epochs=1"
    )
    eager, run = train(options, "eager"), train(f"{options} device.compile=true")
    torch.testing.assert_close(weights(run), weights(eager), rtol=0, atol=1e-4)
    assert rows(run)[-1]["train/loss"] == pytest.approx(rows(eager)[-1]["train/loss"], abs=1e-4)
    assert not weights(run)["head.weight"].equal(weights(eager)["head.weight"])  # other kernels ran
    train(f"{options} device.compile=true trainer.epochs=1", "parts")
    assert_same_run(train(f"{options} device.compile=true", "parts"), run)


@pytest.mark.parametrize("hook", ["register_hook(lambda g: 0 * g)", "register_post_accumulate_grad_hook(zero)"])
def test_compiling_keeps_gradient_hooks(hook):
    write(
        "hooked.py",
        f"""
        import torch

        def zero(parameter):
            parameter.grad.zero_()

        class Linear(torch.nn.Linear):
            def __init__(self, num_features, num_classes, **_):
                super().__init__(num_features, num_classes)
                torch.nn.init.ones_(self.bias)
                self.bias.{hook}
        """,
    )
    run = train("model._target_=hooked.Linear device.compile=true")
    assert weights(run)["bias"].tolist() == [1] * 10 and rows(run)[-1]["train/loss"] < 0.5


def test_a_missing_c_compiler_is_named():
    environment = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": os.path.abspath("empty")}
    output = finish(start("device.compile=true", env=environment), 2)
    assert "No working C++ compiler" in output.splitlines()[-1] and "Traceback" not in output
