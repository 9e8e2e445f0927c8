"""What only a real GPU can show; test_devices.py has more. These skip without one, and `make gpu-check` runs them."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
import torch
from helpers import (
    FRAGILE,
    PYTHON,
    SCRIPT,
    TEXTBOOK,
    assert_same_run,
    command,
    error_of,
    finish,
    make_idx,
    make_table,
    own_loop,
    result,
    split,
    start,
    torchrun,
    train,
    weights,
    words,
    write,
)

pytestmark = pytest.mark.gpu
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def statuses():
    return [result(path.parent)["status"] for path in sorted(Path("outputs/run").glob("*/result.json"))]


@pytest.mark.parametrize("model", ["mlp", "cnn", "resnet"])
def test_the_gpu_follows_the_cpu(model, monkeypatch):
    """Wrong gradients would show here, as those of MPS in the channels-last layout."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    options = f"model={model} trainer.max_batches=3 trainer.epochs=1 optimizer.lr=0.001"
    on_gpu, on_cpu = train(f"{options} device=auto"), train(options, "cpu")
    torch.testing.assert_close(weights(on_gpu), weights(on_cpu), rtol=1e-3, atol=2e-4)


def test_the_table_model_learns():
    run = train(f"{make_table()} device=auto trainer.epochs=auto")
    assert result(run)["metrics"]["test/accuracy"] > 0.9


@cuda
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


@cuda
@pytest.mark.posix
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_run_follows_the_eager_one(mode):
    compiled = train(f"device=cuda device.compile=true device.compile_mode={mode}", "compiled")
    torch.testing.assert_close(weights(compiled), weights(train("device=cuda")), rtol=0, atol=1e-3)


def loop_that_first(lines):
    return own_loop("import torch\n" + TEXTBOOK.replace("device):", f"device, seed):\n    {lines}"), "seed: ${seed}")


@cuda
def test_a_failed_assertion_on_the_gpu_costs_no_later_job():
    loop = loop_that_first("torch.ones(2, device='cuda')[torch.tensor([9 if seed == 0 else 0], device='cuda')].item()")
    finish(start(f"-m device=cuda {loop} seed=0,1 hydra.launcher.workers=1"), 1)
    assert statuses() == ["failed", "finished"]


@cuda
def test_jobs_that_do_not_fit_together_finish_alone():
    torch.cuda.empty_cache()
    size = int(0.6 * torch.cuda.mem_get_info()[0])
    loop = loop_that_first(f"held = torch.empty({size}, dtype=torch.uint8, device='cuda'); __import__('time').sleep(5)")
    workers = torch.cuda.device_count() + 1
    output = finish(start(f"-m device=cuda {loop} seed=range({workers}) hydra.launcher.workers={workers}"))
    assert "tried again alone" in output and statuses() == ["finished"] * workers


def on_two_ranks(overrides, name="run"):
    """With one GPU, as two nodes that NCCL takes for different hosts: it refuses two ranks on one host's GPU."""
    if torch.cuda.device_count() > 1:
        return finish(torchrun(overrides, name))
    with socket.create_server(("127.0.0.1", 0)) as unused:
        _, port = unused.getsockname()
    nodes = []
    for node in range(2):
        place = ["--nnodes=2", f"--node-rank={node}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        line = [PYTHON, "-m", "torch.distributed.run", *place, SCRIPT, *split(words(overrides, name))]
        network = {"NCCL_HOSTID": f"node{node}", "NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        nodes.append(subprocess.Popen(line, env=os.environ | network | {"NCCL_IB_DISABLE": "1"}, **pipes))
    return "".join(finish(node) for node in nodes)


@cuda
@pytest.mark.posix
def test_two_ranks_with_batch_norm_match_one():
    options = "device=cuda model.batch_norm=true trainer.accumulate=2 trainer.max_batches=8"
    assert "on each of 2 ranks" in on_two_ranks(options)
    torch.testing.assert_close(weights(Path("outputs/run")), weights(train(options, "one")), rtol=0, atol=1e-3)


@cuda
@pytest.mark.posix
def test_a_timm_model_from_two_ranks_scores_alike_once_it_is_saved():
    timm = "model=pretrained model.name=timm/test_efficientnet.r160_in1k model.weights=false model.freeze=false"
    on_two_ranks(f"device=cuda {timm} model.input_size=32 trainer.max_batches=8")
    loss = result(Path("outputs/run"))["metrics"]["test/loss"]
    command("evaluate run=outputs/run")
    assert json.loads(Path("outputs/run/evaluation.json").read_text())["test/loss"] == pytest.approx(loss, rel=1e-4)


@cuda
@pytest.mark.posix
def test_more_ranks_than_gpus_are_refused_unless_they_train_on_the_cpu():
    gpus = torch.cuda.device_count()
    assert f"Use --nproc-per-node={gpus}, or device=cpu" in finish(torchrun("device=auto", ranks=gpus + 1), 1)
    finish(torchrun("device=cpu trainer.max_batches=2", ranks=gpus + 1))
    assert result(Path("outputs/run"))["status"] == "finished"
