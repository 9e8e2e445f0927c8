"""plainloop.train and plainloop.results, in this process and in a Jupyter kernel; and the debugger in a sweep."""

import gc
import logging
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import hydra
import nbclient
import nbformat
import numpy as np
import pytest
import torch
from helpers import ROOT, TEXTBOOK, assert_same_run, finish, own_loop, result, split, start, train, words, write
from hydra.core.hydra_config import HydraConfig

import plainloop


def call(overrides="", name="run"):
    return plainloop.train(*split(words(overrides, name)))


def test_it_equals_the_command_again_and_again():
    options = "model.dropout=0.2 optimizer.lr=0.1"
    by_command = train(options, "command")
    call("optimizer=adam device.deterministic=true", "other")
    returned = call(options)
    assert returned == result(Path("outputs/run")) == call(options)
    assert_same_run(Path("outputs/run"), by_command)
    assert returned["provenance"]["command"].startswith("plainloop train logger=none")
    assert plainloop.train("resume=outputs/run", "trainer.epochs=3")["epochs"] == 3


def process_state():
    return {
        "random": [random.getstate(), repr(np.random.get_state()[1].tolist()), torch.get_rng_state().tolist()],
        "torch": [torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()],
        "system": [dict(os.environ), os.getcwd(), list(sys.path), sys.stdout, signal.getsignal(signal.SIGINT)],
        "hooks": [sys.exit, sys.excepthook, torch.is_grad_enabled()],
        "garbage": [gc.isenabled(), gc.get_freeze_count() > 0],
        "logging": [logging.root.level, list(logging.root.handlers)],
        "hydra": [HydraConfig.instance().cfg, hydra.version.getbase(), hydra.compose(overrides=["+mine=1"])],
    }


@pytest.mark.parametrize("fault", ["", "optimizer.lr=1e9"])
def test_it_leaves_the_process_as_it_was(fault, monkeypatch):
    import wandb

    wandb.teardown()
    monkeypatch.delenv("WANDB_SILENT", raising=False)
    write("mine/conf/loop/mine.yaml", "_target_: my_loop.fit"), write("mine/my_loop.py", TEXTBOOK)
    options = "logger=wandb device.threads=2 device.deterministic=true hydra.job.chdir=true +hydra.job.env_set.A=b"
    with hydra.initialize(version_base="1.2"), torch.no_grad():
        before = process_state()
        try:
            assert call(f"{options} loop=mine {fault} --config-dir mine/conf")["status"] == "finished" and not fault
        except plainloop.Diverged:
            assert fault
        assert process_state() == before


def test_the_callers_own_wandb_run_goes_on():
    import wandb

    with wandb.init(mode="offline") as own:
        assert call("logger=wandb")["id"] != own.id
        assert wandb.run is own and not own.summary.keys()
        own.log({"still": 1})
    wandb.teardown()
    assert list(Path("outputs/run/wandb").glob("offline-run-*"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=mpl"], "model=mpl does not exist"),
        (["model=mlp optimizer=sgd"], "cannot be read as KEY=VALUE"),
        ([["model=mlp"]], "a text of its own"),
        (["-m", "seed=0,1"], "trains one run"),
        (["--cfg", "job"], "does not take --cfg"),
        (["model._target_=torch.nn.Lineer"], "torch.nn has no Lineer. Did you mean Linear?"),
    ],
)
def test_mistakes_raise(overrides, message, caplog):
    with pytest.raises(plainloop.UserError, match=message):
        plainloop.train(*overrides)
    assert not caplog.records


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_raises_keyboard_interrupt_and_the_run_continues(presses):
    interrupt = f"if run.step == 40 and os.path.exists('stop'): {'signal.raise_signal(2); ' * presses}"
    loop = own_loop("import os, signal\n" + TEXTBOOK.replace("run.log(", f"{interrupt}\n            run.log("))
    write("stop", "")
    with pytest.raises(KeyboardInterrupt):
        call(loop)
    os.remove("stop")
    call(loop)
    assert_same_run(Path("outputs/run"), train(loop, "unbroken"))


def test_results_are_flat_and_hold_every_run():
    first = call("optimizer=adam seed=3", "all/first")
    with pytest.raises(plainloop.Diverged):
        call("optimizer.lr=1e9", "all/second")
    write("outputs/all/third/result.json", "{")
    with pytest.warns(UserWarning, match="damaged"):
        row, diverged = plainloop.results("outputs/all")
    expected = {"status": "finished", "optimizer": "adam", "seed": 3, "trainer.epochs": 2, "parameters": 50_826}
    assert row.items() >= (expected | first["metrics"] | {"folder": str(Path("outputs/all/first"))}).items()
    assert not any(isinstance(value, dict) for value in row.values()) and diverged["status"] == "diverged"
    with pytest.raises(plainloop.UserError, match="not a folder"):
        plainloop.results("nowhere")


def test_the_notebook_runs_in_a_real_kernel(monkeypatch):
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    edit_without_reload = "open('mine.py', 'a').write('# edited')\nplainloop.train(*own_model)"
    model_in_a_cell = (
        "def net(num_features, num_classes): ...\nplainloop.train('~model', '+model._target_=__main__.net')"
    )
    for source in (edit_without_reload, model_in_a_cell):
        notebook.cells.append(nbformat.v4.new_code_cell(source))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    monkeypatch.delenv("WANDB_SERVICE", raising=False)
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, os.path.abspath(name))
    nbclient.execute(notebook, allow_errors=True)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    stale, in_a_cell = [output.evalue for output in outputs if output.output_type == "error"]
    assert "code from before your edit: mine.py" in stale and "%%writefile" in in_a_cell
    assert "(650, 4810)" in str(outputs) and "mine.py" in notebook.cells[-3].outputs[0].text
    assert len(plainloop.results("outputs/notebook/rates")) == 6


@pytest.mark.posix
def test_breakpoint_works_with_one_worker_and_with_more_says_how():
    loop = own_loop(TEXTBOOK.replace("run.validate(", "breakpoint()\n        run.validate("))
    sweep = f"-m seed=0,1 trainer.epochs=1 {loop} hydra.launcher.workers="
    debugged = start(f"{sweep}1", stdin=subprocess.PIPE)
    output, _ = debugged.communicate("p f'at step {run.step}'\ncontinue\n" * 2, timeout=100)
    assert debugged.returncode == 0 and output.count("at step 37") == 2
    assert finish(start(f"{sweep}2", "shared"), 1).count("Add hydra.launcher.workers=1") == 2
