"""The CUDA path. These skip without a GPU."""

import pytest
import torch
from helpers import FRAGILE, assert_same_run, command, error_of, make_idx, make_table, result, train, weights, write

pytestmark = pytest.mark.gpu


def test_cuda_matches_the_cpu():
    torch.testing.assert_close(weights(train("device=cuda")), weights(train("", "cpu")), rtol=0, atol=1e-4)


def test_the_table_model_learns():
    run = train(f"{make_table()} device=cuda trainer.epochs=auto")
    assert result(run)["metrics"]["test/accuracy"] > 0.9


def test_a_deterministic_run_resumes_exactly_and_opens_on_a_cpu():
    make_idx("data")
    options = f"device=cuda device.deterministic=true data=mnist data.root=data data.batch_size=16 {FRAGILE}"
    options += " model.dropout=0.2 model.batch_norm=true augment=crop"
    write("fault-seed0-15", "SIGTERM")
    error_of(train, options)
    run = train(options)
    assert_same_run(run, train(options, "whole"))
    assert not any(tensor.is_cuda for tensor in weights(run).values())
    output = command(f"evaluate run={run} device=cpu trust=samples.Fragile")
    assert f"test/accuracy {result(run)['metrics']['test/accuracy']:.4f}" in output


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_run_follows_the_eager_one(mode):
    compiled = train(f"device=cuda device.compile=true device.compile_mode={mode}", "compiled")
    torch.testing.assert_close(weights(compiled), weights(train("device=cuda")), rtol=0, atol=1e-3)
