"""Closed terminals and pipes, stray signals, copied and damaged folders, and odd names."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import (
    FRAGILE,
    SCRIPT,
    TEXTBOOK,
    assert_same_run,
    checkpoint,
    command,
    error_of,
    finish,
    own_loop,
    read_csv,
    result,
    rows,
    start,
    train,
    wait_for,
    words,
    write,
)

from plainloop.sweeps import pruning, search


def results(folder="outputs/run"):
    return [result(path.parent) for path in sorted(Path(folder).glob("*/result.json"))]


@pytest.mark.posix
def test_a_closed_terminal_saves_the_run():
    master, terminal = os.openpty()
    line = ["setsid", "--ctty", "--wait", sys.executable, SCRIPT, *words("trainer.epochs=9999", "run").split()]
    process = subprocess.Popen(line, stdin=terminal, stdout=terminal, stderr=terminal)
    os.close(terminal)
    wait_for(Path("outputs/run/checkpoints/last.pt").exists)
    os.close(master)
    assert process.wait(60) == 130
    assert result(Path("outputs/run"))["status"] == "interrupted"


@pytest.mark.posix
def test_sighup_resumes_exactly_and_is_ignored_under_nohup():
    write("fault-seed0-45", "SIGHUP")
    assert "saved after step 45" in error_of(train, FRAGILE)
    write("fault-seed0-45", "SIGHUP")
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        unbroken = train(FRAGILE, "unbroken")
    finally:
        signal.signal(signal.SIGHUP, handler)
    assert_same_run(train(FRAGILE), unbroken)


@pytest.mark.posix
def test_sighup_saves_a_sweeps_jobs():
    sweep = start("-m seed=0,1,2 trainer.epochs=9999 hydra.launcher.workers=2 logger=wandb", python=sys.executable)
    wait_for(lambda: len(list(Path("outputs").glob("run/*/checkpoints/last.pt"))) == 2)
    os.killpg(sweep.pid, signal.SIGHUP)
    assert "Traceback" not in finish(sweep, 130)
    assert [found["status"] for found in results()] == ["interrupted"] * 2


@pytest.mark.parametrize("sweep", ["", "-m seed=0,1,2"])
def test_a_closed_pipe_ends_no_work(sweep):
    loop = own_loop(TEXTBOOK.replace("run.log(loss=loss)", "run.log(loss=loss); print(loss, flush=True)"))
    process = start(f"{loop} {sweep}")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(120) == 0
    assert [found["status"] for found in results("outputs/run" if sweep else "outputs")] == ["finished"] * (
        3 if sweep else 1
    )


def test_a_job_that_a_signal_stops_fails_the_sweep_until_it_is_finished():
    write("fault-seed1-45", "SIGTERM")
    output = finish(start(f"-m {FRAGILE} seed=0,1,2"), 1)
    assert "1 interrupted" in output and "1 of 3 jobs were stopped by a signal" in output
    finish(start(f"-m {FRAGILE} seed=0,1,2"))
    assert read_csv("outputs/run/comparison.csv")[0]["n"] == "3"


@pytest.mark.parametrize(
    "value", ["np.zeros(2)", "{np.str_: 1}", "{(lambda: 0): 1}", "Point(1, 2)", "defaultdict(list)", "Path('a')"]
)
def test_a_value_that_a_checkpoint_cannot_hold_is_refused_when_it_is_saved(value):
    above = f"""\
import numpy as np
from collections import defaultdict, namedtuple
from pathlib import Path
Point = namedtuple("Point", "x y")
class Thing:
    def state_dict(self): return {{"value": {value}}}
    def load_state_dict(self, state): pass
"""
    loop = own_loop(above + TEXTBOOK.replace("    for epoch", "    run.add('thing', Thing())\n    for epoch"))
    assert "A checkpoint cannot hold" in error_of(train, loop)
    assert not Path("outputs/run/checkpoints/last.pt").exists()


def test_lost_rows_are_named():
    run = train("trainer.epochs=3")
    path = run / "metrics.jsonl"
    path.write_bytes(path.read_bytes()[: path.read_text().index('"epoch": 2')])
    assert "lack them: 2, 3" in command(f"train resume={run}")
    assert "lack them: 2, 3" in command(f"evaluate run={run}")
    assert "lack them: 2\n" in command(f"train resume={run} trainer.epochs=4")
    assert [row["epoch"] for row in rows(run, "epoch")] == [1, 3, 4]


def test_lost_checkpoints_are_named_and_nothing_is_overwritten():
    run = train(name="finished")
    shutil.rmtree(run / "checkpoints")
    assert "checkpoints/best.pt is missing" in command(f"train resume={run}")
    assert "last.pt does not exist" in error_of(command, f"train resume={run} trainer.epochs=3")

    write("fault-seed0-45", "SIGTERM")
    error_of(train, FRAGILE)
    before = rows(Path("outputs/run"))
    shutil.rmtree("outputs/run/checkpoints")
    assert "its checkpoints are missing" in error_of(train, FRAGILE)
    assert rows(Path("outputs/run")) == before


@pytest.mark.parametrize("inside_epoch", [False, True])
def test_without_the_best_weights_their_scores_are_not_reported(inside_epoch):
    options = f"{FRAGILE} trainer.monitor=val/loss trainer.monitor_mode=max"  # so the first epoch is the best
    if inside_epoch:
        write("fault-seed0-80", "SIGTERM")
        error_of(train, f"{options} trainer.epochs=4")
    else:
        train(options)
    os.remove("outputs/run/checkpoints/best.pt")
    run = train(f"{options} trainer.epochs=4")
    assert result(run)["best_epoch"] == checkpoint(run, "best")["progress"]["epoch"] == (3 if inside_epoch else 2)
    assert "no longer holds the weights of epoch 1" in (run / "train.log").read_text()


@pytest.mark.parametrize("name", ["..", "''", ".", "a/../..", "/tmp/elsewhere"])
def test_a_name_must_be_a_folder_inside_outputs(name):
    assert "is not a folder inside outputs/" in error_of(train, "", name)
    assert not list(Path().rglob("result.json"))


def test_a_name_that_looks_like_a_number_stays_as_it_was_typed():
    for name in ("1.10", "1.1", "007", "1e3", "true"):
        assert result(train("trainer.max_batches=1", name))["status"] == "finished"
    train("trainer.max_batches=1", "group/first")
    assert "holds other runs" in error_of(train, "", "group")


class Killed(BaseException):
    pass


def test_a_search_killed_anywhere_ends_with_the_unbroken_searchs_trials_and_winner(monkeypatch):
    space = "{optimizer.lr: {low: 0.001, high: 0.3, log: true}, model.dropout: {low: 0.0, high: 0.5}}"
    write(
        "conf/search/mine.yaml",
        f"# @package _global_\nsearch: {{trials: 14, finalists: 2, final_seeds: 1, space: {space}}}",
    )
    options = "--config-dir conf search=mine hydra/launcher=basic trainer.epochs=4 trainer.max_batches=3"
    command(f"search {words(options, 'unbroken')}")
    calls = {}

    def killing(function, key, before, after):
        def wrapped(*arguments):
            calls[key] = calls.get(key, 0) + 1
            if calls[key] in before:
                raise Killed
            answer = function(*arguments)
            if calls[key] in after:
                raise Killed
            return answer

        return wrapped

    monkeypatch.setattr(search, "propose", killing(search.propose, "propose", before=[3], after=[6, 13]))
    monkeypatch.setattr(search, "record_outcome", killing(search.record_outcome, "tell", before=[4], after=[9]))
    monkeypatch.setattr(pruning.Pruner, "__call__", killing(pruning.Pruner.__call__, "ask", [2, 12, 17], [7, 15, 22]))
    kills = 0
    while not Path("outputs/run/conf").exists():
        try:
            command(f"search {words(options, 'run')}")
        except Killed:
            kills += 1
    assert kills == 11

    def summary(name):
        return [(found["setting"], found["epochs"], found["metrics"]) for found in results(f"outputs/{name}/trials")]

    assert summary("run") == summary("unbroken") and {1, 4} <= {epochs for _, epochs, _ in summary("run")}
    winners = [Path("outputs", name, "conf/experiment/winner.yaml").read_text() for name in ("run", "unbroken")]
    assert winners[0] == winners[1]
