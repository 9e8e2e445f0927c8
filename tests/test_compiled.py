"""device.compile=true compiles the model, and gives the eager run's numbers to within rounding."""

import json
import os
import sys

import pytest
import torch
from helpers import assert_same_run, command, finish, result, rows, start, train, weights

pytestmark = pytest.mark.posix  # Windows has no C++ compiler on its PATH


def test_a_compiled_run_follows_the_eager_one_resumes_exactly_and_opens():
    options = "model.hidden=[16] model.batch_norm=true trainer.accumulate=2 trainer.warmup_epochs=1"
    eager, run = train(options, "eager"), train(f"{options} device.compile=true")
    torch.testing.assert_close(weights(run), weights(eager), rtol=0, atol=1e-4)
    assert rows(run)[-1]["train/loss"] == pytest.approx(rows(eager)[-1]["train/loss"], abs=1e-4)
    assert not weights(run)["head.weight"].equal(weights(eager)["head.weight"])  # other kernels ran
    train(f"{options} device.compile=true trainer.epochs=1", "parts")
    assert_same_run(train(f"{options} device.compile=true", "parts"), run)
    command(f"evaluate run={run}")
    assert json.loads((run / "evaluation.json").read_text())["test/loss"] == result(run)["metrics"]["test/loss"]


def test_the_mode_reaches_torch(monkeypatch):
    modes = []
    monkeypatch.setattr(torch, "compile", lambda function, mode=None, **_: modes.append(mode) or function)
    train("device.compile=true device.compile_mode=reduce-overhead debug=one_batch")
    assert modes[-1] == "reduce-overhead"


def test_a_missing_c_compiler_is_named():
    environment = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": os.path.abspath("empty")}
    output = finish(start("device.compile=true", python=sys.executable, env=environment), 2)
    assert "No working C++ compiler" in output.splitlines()[-1] and "Traceback" not in output
