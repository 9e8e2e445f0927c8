"""The real W&B client: offline runs are read back, and online ones go to a loopback stand-in."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import wandb
from helpers import (
    FRAGILE,
    PATH,
    ROOT,
    TEXTBOOK,
    command,
    error_of,
    finish,
    own_loop,
    result,
    rows,
    start,
    torchrun,
    train,
    words,
    write,
)
from PIL import Image
from wandb_server import Server

from plainloop.runs import loggers, wandb_server


@pytest.fixture
def server(monkeypatch):
    stand_in = Server()
    monkeypatch.setenv("WANDB_BASE_URL", stand_in.url)
    monkeypatch.setattr(loggers.WandbLogger, "server_down", False)
    wandb.teardown()
    yield stand_in
    wandb.teardown()
    stand_in.stop()


def shell(line, server):
    done = subprocess.run(
        line, shell=True, env=os.environ | {"PATH": PATH} | server.env, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sync(output, server):
    shell("wandb sync " + output.rpartition("wandb sync ")[2].splitlines()[0], server)


def history(run):
    return [{k: v for k, v in row.items() if not k.startswith("_")} for row in run["history"].values()]


def test_offline_makes_no_request_and_a_resumed_run_syncs_as_one(server):
    options = f"logger=wandb {FRAGILE} trainer.epochs=6 optimizer.lr=0.2"
    write("fault-seed0-60", "SIGTERM")
    error_of(train, options, "'my run'")
    output, folder = command(f"train {words(options, repr('my run'))}"), Path("outputs/my run")
    assert server.received == []
    first = sorted(folder.glob("wandb/offline-run-*/*.wandb"))[0]
    records = [json.loads(line) for line in shell(f'wandb leet inspect --json "{first}"', server).splitlines()]
    assert [r["exit"]["exit_code"] for r in records if "exit" in r] == [130]
    assert [r["metric"]["step_metric"] for r in records if "metric" in r][0] == "step"
    sync(output, server)
    (run,) = server.runs.values()
    assert history(run) == rows(folder) and run["exitcode"] == 0
    assert run["summary"].items() >= result(folder)["metrics"].items()
    assert run["summary"]["epoch"] == result(folder)["best_epoch"] < 6
    assert run["config"]["choices"]["optimizer"] == "sgd" and run["config"]["optimizer"]["lr"] == 0.2
    assert set(run["files"]) <= {"config.yaml", "wandb-summary.json"} and not server.artifacts


def test_an_online_sweep_is_one_group_with_a_leaderboard_and_a_view(server):
    sweep = start("-m logger=wandb optimizer.lr=0.1,1e30 seed=0,1 model.hidden=[8]", env=os.environ | server.env)
    assert "W&B view: http" in finish(sweep, 1)
    runs = {run["displayName"]: run for run in server.runs.values()}
    leaderboard = runs.pop("leaderboard")
    assert leaderboard["summary"]["leaderboard"]["nrows"] == 2
    assert {run["groupName"] for run in server.runs.values()} == {"run"}
    assert [runs[name]["exitcode"] for name in sorted(runs)] == [0, 0, 1, 1]
    assert all(history(run) == rows(Path("outputs/run", name)) for name, run in runs.items() if "0.1" in name)
    assert len({run["config"]["setting"] for run in runs.values()}) == 2
    assert "setting" in server.views[0]["spec"] and "optimizer" in server.views[0]["spec"]


def test_one_command_syncs_an_offline_sweep(server):
    output = command(f"train {words('-m hydra/launcher=basic logger=wandb seed=0,1', 'run')}")
    assert "wandb leet outputs/run/wandb" in output
    sync(output, server)
    assert sorted(len(run["history"]) for run in server.runs.values()) == [1, 4, 4]


@pytest.mark.draws
def test_pictures_and_histograms_reach_the_folder_and_wandb(server):
    lines = "run.log_images(inputs=inputs); run.log_histogram(head=model.head.weight); run.validate(model)"
    loop = own_loop(TEXTBOOK.replace("run.validate(model)", f"run.log_text(poem='<b>' + chr(27) + 'é'); {lines}"))
    output = command(f"train {words(f'logger=wandb {loop}', 'run')}")
    assert "poem:\n  <b>é" in output and Path("outputs/run/texts/poem-0000037.txt").read_text("utf-8") == "<b>\x1bé"
    (page,) = {path.read_text("utf-8") for path in Path("outputs/run").glob("wandb/*/files/media/html/**/*.html")}
    assert "&lt;b&gt;" in page
    sync(output, server)
    (run,) = server.runs.values()
    assert [row["step"] for row in history(run) if row.get("pictures/inputs", {}).get("format") == "png"] == [37, 74]
    counts = json.loads(Path("outputs/run/histograms/head-0000074.json").read_text())["counts"]
    assert sum(counts) == 1280 and counts in [row.get("histograms/head", {}).get("values") for row in history(run)]
    assert Image.open("outputs/run/pictures/inputs-0000037.png").size == (42, 42)  # 16 digits of 8x8, with borders


def test_uploads_happen_on_request(server):
    sync(command(f"train {words('logger=wandb logger.upload=[samples,weights,code]', 'run')}"), server)
    assert sorted(name.partition("-")[0] for name in server.artifacts) == ["code", "run", "weights"]


def test_a_slow_server_is_waited_for_until_wandbs_own_limit(server, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", server.env["WANDB_API_KEY"])
    monkeypatch.setattr(wandb_server, "CHECK_EVERY_S", 0.1)  # a dead server would be given up after 0.3 s
    server.delays = {"file_stream": 1}
    run = train("logger=wandb")
    assert [(history(found), found["exitcode"]) for found in server.runs.values()] == [(rows(run), 0)]

    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "0.3")
    assert "W&B did not get everything" in command(f"train {words('logger=wandb', 'cut')}")
    assert not loggers.WandbLogger.server_down
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "0.3")
    server.delays = {"UpsertBucket": 3}
    assert "did not start online" in command(f"train {words('logger=wandb', 'late')}")


def test_tags_and_a_loops_own_calls(server, monkeypatch):
    monkeypatch.setenv("WANDB_TAGS", "night,gpu")
    source = TEXTBOOK.replace("    for epoch", "    wandb.watch(model, log_freq=20)\n    for epoch")
    loop = own_loop("import wandb\n" + source.replace("run.log(loss=loss)", "wandb.log({'mine': run.step})"))
    sync(finish(torchrun(f"logger=wandb logger.tags=[v2] {loop}")), server)
    (run,) = server.runs.values()
    assert run["tags"] == ["v2", "night", "gpu"]
    assert [row["mine"] for row in history(run) if "mine" in row] == list(range(74))
    assert any(name.startswith("gradients/") for row in history(run) for name in row)

    assert "at most 64 characters" in error_of(train, f"logger=wandb logger.tags=[{'x' * 65}]", "long")
    monkeypatch.setenv("WANDB_TAGS", "x" * 65)
    assert "between 1 and 64 characters" in error_of(train, "logger=wandb", "long")


def test_samples_from_0_to_1_are_not_black(server, monkeypatch):
    monkeypatch.setenv("WANDB_DATA_DIR", os.path.abspath("staged"))
    np.savez("a.npz", x=np.random.default_rng(0).random((40, 3, 8, 8)), y=np.arange(40) % 2)
    train("logger=wandb logger.upload=[samples] data=arrays data.path=a.npz")
    pictures = list(Path(os.environ["WANDB_DATA_DIR"]).glob("artifacts/staging/*"))
    means = [np.mean(Image.open(path)) for path in pictures if path.read_bytes().startswith(b"\x89PNG")]
    assert len(means) == 16 and 100 < min(means) < max(means) < 155


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_dead_server_is_waited_for_once_and_costs_no_metrics(server, monkeypatch, when):
    monkeypatch.setenv("WANDB_API_KEY", server.env["WANDB_API_KEY"])
    monkeypatch.setattr(wandb_server, "CHECK_EVERY_S", 0.2)
    log = loggers.WandbLogger.log
    monkeypatch.setattr(loggers.WandbLogger, "log", lambda self, row: server.stop() or log(self, row))
    if when == "before":
        server.stop()
    output = command(f"train {words('logger=wandb', 'run')}")
    assert [path.name[:11] for path in train("logger=wandb", "next").glob("wandb/*run-*")] == ["offline-run"]
    mended = Server()
    sync(output, mended)
    mended.stop()
    assert [history(run) for run in mended.runs.values()] == [rows(Path("outputs/run"))]


@pytest.mark.posix
def test_the_agents_values_reach_hydra(server):
    Path("src").symlink_to(ROOT / "src")
    server.sweep = (ROOT / "conf/wandb_agent.yaml").read_text()
    values = {"optimizer.lr": {"value": 0.0125}, "model.dropout": {"value": 0.3}}
    server.commands = [{"type": "run", "run_id": "fromagent", "program": "", "args": values}]
    shell("wandb agent --count 1 lab/plainloop/sweep", server)
    (folder,) = Path("outputs").iterdir()
    assert rows(folder)[0]["batch/lr"] == 0.0125 and list(server.runs) == [result(folder)["id"]] == ["fromagent"]
    assert server.runs["fromagent"]["config"]["model"]["dropout"] == 0.3


def test_a_copied_folder_becomes_a_run_of_its_own_and_a_moved_one_does_not(server):
    sync(command(f"train {words('logger=wandb', 'run')}"), server)
    shutil.copytree("outputs/run", "outputs/copy")
    os.rename("outputs/run", "outputs/moved")
    sync(command("train resume=outputs/copy trainer.epochs=4"), server)
    sync(command("train resume=outputs/moved trainer.epochs=3"), server)
    folders = [Path("outputs/moved"), Path("outputs/copy")]
    assert {id: history(run) for id, run in server.runs.items()} == {result(run)["id"]: rows(run) for run in folders}
    assert len(server.runs) == 2
