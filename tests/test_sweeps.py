"""Sweeps and search, with real worker processes."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from helpers import (
    FRAGILE,
    PYTHON,
    TEXTBOOK,
    assert_same_run,
    command,
    error_of,
    finish,
    make_table,
    own_loop,
    read_csv,
    result,
    snapshot,
    start,
    train,
    wait_for,
    words,
    write,
)

SMALL = "model.hidden=[16] model.dropout=0.1"


def jobs(name="run"):
    return {path.parent.name: path.parent for path in sorted(Path("outputs", name).glob("*/result.json"))}


def statuses():
    return [result(job)["status"] for job in jobs().values()]


def test_failures_are_reported_and_retried_and_jobs_equal_runs_alone():
    grid = f"-m {SMALL} {FRAGILE} hydra.launcher.workers=2"
    write("fault-seed1-5", "raise"), write("fault-seed2-45", "SIGKILL")
    output = finish(start(f"{grid} seed=0,1,2,3"), 1)
    first = list(jobs().values())
    assert statuses() == ["finished", "failed", "failed", "finished"]
    assert "ZeroDivisionError: planted" in output and "killed" in output and "2 failed" in output
    assert "Traceback" in (first[1] / "train.log").read_text() and "Traceback" not in output
    before = snapshot(first[0])

    output = finish(start(f"seed=4,3,2,1,0 {grid}"))
    assert (output.count("skipped "), output.count("finished "), statuses()) == (2, 3, ["finished"] * 5)
    assert snapshot(first[0]) == before and "Continuing after 1 epochs" in (first[2] / "train.log").read_text()
    for seed, job in enumerate(jobs().values()):
        assert_same_run(job, train(f"{SMALL} {FRAGILE} seed={seed}", f"alone{seed}"))
    assert read_csv("outputs/run/comparison.csv")[0]["n"] == "5"


@pytest.mark.parametrize("stop", [lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGKILL)])
@pytest.mark.posix
def test_stopping_a_sweep_saves_its_jobs_and_leaves_no_process(stop):
    sweep = start(
        f"-m {SMALL} seed=0,1,2 trainer.epochs=9999 hydra.launcher.workers=2 logger=wandb", python=sys.executable
    )
    wait_for(lambda: len(list(Path("outputs").glob("run/*/checkpoints/last.pt"))) == 2)
    family = psutil.Process(sweep.pid).children(recursive=True)
    stop(sweep.pid)
    output = sweep.communicate(timeout=60)[0]
    wait_for(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family), 20)
    assert statuses() == ["interrupted"] * 2
    assert sweep.returncode == -signal.SIGKILL or (sweep.returncode == 130 and "Traceback" not in output)


def failing_loop(lines):
    return own_loop(lines + TEXTBOOK.replace("device):", "device, seed):\n    fail(seed)"), "seed: ${seed}")


def test_a_job_that_runs_out_of_memory_is_retried_alone():
    """Seed 1 fits only when no other worker is alive, and seed 3 never does."""
    crowded = """\
import os, psutil, torch
from pathlib import Path
def fail(seed):
    Path(f"pid-{os.getpid()}").touch()
    alive = [path for path in Path().glob("pid-*") if psutil.pid_exists(int(path.name[4:]))]
    if seed == 3 or (seed == 1 and (len(alive) > 1 or not Path("tried1").exists())):
        Path(f"tried{seed}").touch()
        raise torch.OutOfMemoryError("CUDA out of memory")
"""
    output = finish(start(f"-m {failing_loop(crowded)} {SMALL} seed=0,1,2,3 hydra.launcher.workers=2"), 1)
    assert "seed=1,trainer.epochs=2 ran out of memory" in output and "1 of 4 jobs failed" in output
    assert statuses() == ["finished", "finished", "finished", "failed"]


def test_a_failure_that_spoils_its_process_costs_no_later_job():
    spoiling = "SPOILED = []\ndef fail(seed):\n    SPOILED.extend([1] * (seed == 0))\n    assert not SPOILED\n"
    finish(start(f"-m {failing_loop(spoiling)} {SMALL} seed=0,1 hydra.launcher.workers=1"), 1)
    assert statuses() == ["failed", "finished"]


def test_workers_look_for_a_gpu_as_a_run_alone_does():
    """The quick check, which the process that forks them must use, says yes to a driver that is too old."""
    check = "import os\ndef fail(seed):\n    assert 'PYTORCH_NVML_BASED_CUDA_CHECK' not in os.environ\n"
    finish(start(f"-m {failing_loop(check)} {SMALL}"))
    assert statuses() == ["finished"]


def test_workers_that_are_spawned_and_get_no_signal_still_save():
    """As on Windows, where one process can only kill another."""
    program = f"""
import os, sys
from plainloop import cli
from plainloop.sweeps import pool
pool.START_METHOD = "spawn"
del os.kill
cli.main({shlex.split("train " + words(f"-m {SMALL} seed=0,1,2 trainer.epochs=9999 hydra.launcher.workers=2", "run"))})
"""
    stopper = """
import signal, threading, time, pathlib
def press_ctrl_c():
    while len(list(pathlib.Path("outputs").glob("run/*/checkpoints/last.pt"))) < 2:
        time.sleep(0.05)
    signal.raise_signal(signal.SIGINT)
threading.Thread(target=press_ctrl_c, daemon=True).start()
"""
    done = subprocess.run([PYTHON, "-c", stopper + program], capture_output=True, text=True)
    assert done.returncode == 130 and "Traceback" not in done.stderr, done.stderr
    assert statuses() == ["interrupted"] * 2


BASIC = f"-m hydra/launcher=basic {SMALL}"


def test_the_basic_launcher_goes_on_after_a_failure_and_ignores_later_edits(monkeypatch):
    from plainloop.sweeps import worker

    write("conf/optimizer/mine.yaml", "_target_: torch.optim.SGD\nlr: 0\nmomentum: 0.5")
    run = worker.run
    monkeypatch.setattr(worker, "run", lambda job: write("conf/optimizer/mine.yaml", "lr: 0\nmomentum: 0") or run(job))
    assert "1 of 2 jobs" in error_of(train, f"{BASIC} --config-dir conf optimizer=mine optimizer.lr=1e30,0.1")
    assert sorted(statuses()) == ["diverged", "finished"]
    assert [yaml.safe_load((job / "config.yaml").read_text())["optimizer"]["momentum"] for job in jobs().values()] == [
        0.5
    ] * 2


def test_a_job_is_composed_as_hydra_would_and_keeps_its_folder_however_it_is_typed():
    options = "'trainer.warmup_epochs=${model.dropout}' trainer.max_batches=1"
    train(f"-m hydra/launcher=basic optimizer=sgd,adam model.dropout=0,0.25 model.hidden=[4],[4,3] {options}")
    assert len(jobs()) == 8
    for job in jobs().values():
        overrides = shlex.join(yaml.safe_load((job / ".hydra/overrides.yaml").read_text()))
        alone = yaml.safe_load(command(f"train {overrides} --cfg job --resolve"))
        stored = yaml.safe_load((job / "config.yaml").read_text())
        assert stored | {"trainer": stored["trainer"] | {"monitor": "auto", "monitor_mode": "auto"}} == alone
    again = command(f"train {words(f'-m hydra/launcher=basic model.hidden=[4] seed=0,1 {options}', 'run')}")
    assert again.count("skipped ") == 1 and len(jobs()) == 9


@pytest.mark.parametrize(
    ("grid", "expected"),
    [
        ("model.dropout=0.1,2", "model.dropout=2"),
        ("optimizer=sgd,adma", "optimizer=adma does not exist"),
        ("optimizer=sgd,adam optimizer.momentum=0.5", "not a key of the chosen optimizer"),
        ("seed=range(1000000000)", "over 20,000 jobs"),
    ],
)
def test_a_mistake_in_any_job_stops_the_sweep_before_the_first(grid, expected):
    assert expected in error_of(train, f"-m hydra/launcher=basic {grid}")
    assert not jobs()


def test_old_results_are_never_shown_for_new_data():
    table = make_table()
    train(f"{BASIC} {table} data.fold=0,1 data.folds=2")
    assert read_csv("outputs/run/comparison.csv")[0]["n"] == "2"
    make_table(count=150)
    assert "runs on other data" in error_of(train, f"{BASIC} {table} data.fold=0,1 data.folds=2")
    assert statuses() == ["finished"] * 2


def test_search_prunes_survives_resumes_and_writes_a_winner_that_trains():
    space = """
        # @package _global_
        search:
          finalists: 2
          final_seeds: 2
          space: {optimizer.lr: {low: 0.001, high: 0.1, log: true}, optimizer.weight_decay: [0, 0.0001, 1.0e+9]}
    """
    write("conf/search/mine.yaml", space)
    options = words(f"{SMALL} {FRAGILE} trainer.epochs=4", "run")
    line = f"search search=mine --config-dir conf hydra/launcher=basic {options}"
    write("fault-seed0-100", "SIGTERM")
    assert "Interrupted" in error_of(command, f"{line} +search.trials=10")
    assert "another model.dropout" in error_of(command, f"{line} +search.trials=10 model.dropout=0.3")
    command(f"{line} +search.trials=10")
    trials, finals = [result(t) for t in jobs("run/trials").values()], jobs("run/final").values()
    assert len(trials) == 10 and {t.get("stopped_by", t["status"]) for t in trials} == {
        "pruning",
        "trainer.epochs",
        "diverged",
    }
    assert not any(name.startswith("test/") for trial in trials for name in trial["metrics"])
    assert {job.name.partition("seed=")[2][0] for job in finals} == {"1", "2"}
    command("train --config-dir outputs/run/conf experiment=winner seed=1 name=winner logger=none")
    winner = result(Path("outputs/winner"))["metrics"]
    assert winner in [result(job)["metrics"] for job in finals]
