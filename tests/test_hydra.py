"""What users know from other Hydra projects works here: in a run alone, and under each launcher."""

import json
import logging
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import (
    FRAGILE,
    PATH,
    ROOT,
    TEXTBOOK,
    assert_same_run,
    checkpoint,
    command,
    error_of,
    finish,
    own_loop,
    read_csv,
    result,
    start,
    train,
    words,
    write,
)

QUICK = "model.hidden=[4] trainer.max_batches=3"
WATCHER = "+hydra.callbacks.watch._target_=watcher.Watcher"
LAUNCHERS = {
    "pool": "-m hydra.launcher.workers=2",
    "basic": "-m hydra/launcher=basic",
    "hydras_sweeper": "-m hydra/sweeper=basic",
}


@pytest.fixture
def ended_jobs():
    """What a callback has been told about each seed's job."""
    source = """
        import json
        from pathlib import Path
        from hydra.experimental.callback import Callback

        class Watcher(Callback):
            def on_job_start(self, config, **_):
                self.seed = config.seed

            def on_job_end(self, config, job_return, **_):
                told = [job_return.status.name, job_return._return_value]
                with Path(config.hydra.runtime.cwd, f"ended-{self.seed}.json").open("x") as file:
                    json.dump(told, file, default=lambda error: type(error).__name__)
    """
    write("watcher.py", source)
    return lambda: [json.loads(path.read_text()) for path in sorted(Path().glob("ended-*"))]


def jobs():
    return sorted(path.parent for path in Path("outputs/run").glob("*/result.json"))


def test_a_callback_gets_a_runs_monitored_value_or_its_error(ended_jobs):
    run = train(f"{QUICK} {WATCHER} trainer.monitor=val/loss")
    assert "diverged" in error_of(train, f"{QUICK} {WATCHER} seed=1 optimizer.lr=1e30", "bad")
    assert ended_jobs() == [["COMPLETED", result(run)["metrics"]["val/loss"]], ["FAILED", "Diverged"]]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_callbacks_see_each_job_and_a_failure_fails_the_sweep(launcher, ended_jobs):
    write("fault-seed0-2", "raise")
    output = finish(start(f"{LAUNCHERS[launcher]} {QUICK} {FRAGILE} {WATCHER} seed=0,1"), 1)
    failed, finished = jobs()
    assert ended_jobs() == [["FAILED", "ZeroDivisionError"], ["COMPLETED", result(finished)["metrics"]["val/accuracy"]]]
    assert "ZeroDivisionError: planted" in output and result(failed)["status"] == "failed"


@pytest.mark.parametrize("sweeper", ["plainloop", "basic"])
def test_under_joblib_failures_are_shown_and_fail_the_sweep(sweeper):
    write("fault-seed0-2", "raise")
    launcher = f"-m hydra/sweeper={sweeper} hydra/launcher=joblib hydra.launcher.n_jobs=2"
    assert "ZeroDivisionError: planted" in finish(start(f"{launcher} {QUICK} {FRAGILE} seed=0,1"), 1)
    assert [result(job)["status"] for job in jobs()] == ["failed", "finished"]


def test_ctrl_c_stops_hydras_own_sweeper():
    write("fault-seed0-2", "SIGINT")
    assert "Interrupted" in error_of(train, f"-m hydra/sweeper=basic {QUICK} {FRAGILE} seed=0,1")
    assert [result(job)["status"] for job in jobs()] == ["interrupted"]


SURROUNDINGS = """\
import json, logging, os
from hydra.core.hydra_config import HydraConfig
from hydra.utils import get_original_cwd
log = logging.getLogger(__name__)
""" + TEXTBOOK.replace(
    "device):\n",
    """device, place, colour):
    seen = [os.getcwd(), get_original_cwd(), HydraConfig.get().runtime.output_dir, place, os.environ.get("JOB"), colour]
    (run.folder / "seen.json").write_text(json.dumps(seen))
    log.info("my own line")
    log.debug("too much detail")
""",
)


def surroundings():
    return own_loop(SURROUNDINGS, "place: ${hydra:runtime.output_dir}/notes\ncolour: ${oc.env:COLOUR,none}")


@pytest.mark.parametrize("launcher", ["", *LAUNCHERS])
def test_a_job_has_its_variables_its_folders_and_its_log(launcher):
    settings = "hydra.job.chdir=true +hydra.job.env_set.COLOUR=red"
    sweep = "+hydra.job.env_set.JOB=job0"
    if launcher:
        sweep = LAUNCHERS[launcher] + " seed=0,1 +hydra.job.env_set.JOB=job${hydra:job.num}"
    output = finish(start(f"{surroundings()} {QUICK} {settings} {sweep}"))
    folders = jobs() if launcher else [Path("outputs/run")]
    assert output.count("[mine][INFO] - my own line") == len(folders) == (2 if launcher else 1)
    for seed, folder in enumerate(folders):
        here = str(folder.absolute())
        expected = [here, os.getcwd(), here, f"{here}/notes", f"job{seed}", "red"]
        assert json.loads((folder / "seen.json").read_text()) == expected
        log = (folder / "train.log").read_text()
        assert log.count("my own line") == 1 and "too much detail" not in log
    if launcher in ("pool", "basic"):
        assert [row["n"] for row in read_csv("outputs/run/comparison.csv")] == ["2"]
    else:
        assert "Run folder: outputs/run" in output


def test_a_run_that_names_its_own_folder_moves_and_continues():
    options = f"{surroundings()} {QUICK}"
    level = logging.getLogger().level
    train(options).rename("outputs/moved")
    assert "already finished" in command(f"train {words(options, 'moved')}")
    command("train resume=outputs/moved trainer.epochs=3 --config-dir conf")
    here = os.path.abspath("outputs/moved")
    assert json.loads(Path(here, "seen.json").read_text())[1:4] == [os.getcwd(), here, f"{here}/notes"]
    assert logging.getLogger().level == level


def test_a_run_with_variables_is_continued_only_with_them():
    write("fault-seed0-2", "SIGINT")
    message = error_of(train, f"{QUICK} {FRAGILE} +hydra.job.env_set.A=b")
    assert "repeat the command with hydra.run.dir=outputs/run" in message
    assert "whole command" in error_of(command, "train resume=outputs/run +hydra.job.env_set.A=b")


def test_lines_logged_before_training_are_kept_masked_and_shown_once_under_hydras_logging():
    source = "import logging\nfrom plainloop.models.mlp import MLP\ndef make(input_shape, num_outputs, api_key, **_):\n"
    write("net.py", source + "    logging.info(f'using {api_key}')\n    return MLP(input_shape, num_outputs)")
    options = f"{QUICK} model._target_=net.make +model.api_key=abcdef123456"
    assert "using <redacted>" in (train(options) / "train.log").read_text()
    assert finish(start(f"{options} hydra/job_logging=default", "theirs")).count("using") == 1
    assert Path("outputs/theirs/train.log").read_text().count("using") == 1


def test_positional_arguments():
    layers = "[{_target_: torch.nn.Flatten}, {_target_: torch.nn.Linear, _args_: [64, 10]}]"
    write("conf/model/chain.yaml", f"_target_: torch.nn.Sequential\n_args_: {layers}")
    write("conf/model/short.yaml", "_target_: plainloop.models.mlp.MLP\n_args_: [[64], 10, [4]]")
    for name, size in {"chain": 650, "short": 310}.items():
        assert f": {size} parameters" in command(f"train {words(f'--config-dir conf model={name}', name)}")
        assert "test/accuracy" in command(f"evaluate run=outputs/{name} --config-dir conf")


def test_a_group_marked_partial_is_built_as_any_other():
    options = f"{QUICK} optimizer=adam scheduler=cosine"
    marks = " ".join(f"+{group}._partial_=true" for group in ("optimizer", "scheduler", "model", "loss", "data"))
    assert_same_run(train(f"{options} {marks}"), train(options, "plain"))


@pytest.mark.parametrize(
    "chosen", ["+model@teacher=cnn", "+model@loop.teacher=cnn", "+model@other=cnn +loop.teacher=${other}"]
)
def test_a_second_model_from_the_group_reaches_the_loop(chosen):
    loop = own_loop(TEXTBOOK.replace("device):\n", "device, teacher):\n    run.add('teacher', teacher)\n"))
    run = train(f"{loop} {QUICK} {chosen}")
    assert checkpoint(run)["added"]["teacher"]["classifier.head.weight"].shape == (10, 128)
    assert "Continuing after" in command(f"train resume={run} --config-dir conf trainer.epochs=3")


def test_a_second_model_reaches_a_loss_and_can_be_swept():
    source = """
        from torch import nn
        class Taught(nn.Module):
            def __init__(self, teacher, **_):
                super().__init__()
                self.teacher = teacher.eval()
            def forward(self, output, targets, inputs):
                return nn.functional.cross_entropy(output, targets) + (output - self.teacher(inputs)).square().mean()
    """
    write("taught.py", source)
    loss = "loss._target_=taught.Taught +loss.teacher=${teacher}"
    train(f"-m hydra/launcher=basic {QUICK} {loss} +model@teacher=cnn,mlp")
    assert len(read_csv("outputs/run/comparison.csv")) == 2


def test_a_relative_config_path():
    shutil.copytree(ROOT / "conf", "mine")
    write("mine/model/mlp.yaml", "_target_: plainloop.models.mlp.MLP\nhidden: [4]")
    assert "MLP: 310 parameters" in command(f"train {words('--config-path mine', 'run')}")
    assert "hidden:\n  - 256" in command("train --config-path ../conf --cfg job")  # from src/train.py, as in Hydra
    command("train --config-path outputs/run/.hydra name=again hydra.run.dir=again")
    assert_same_run(Path("again"), Path("outputs/run"))
    assert "is not a folder" in error_of(train, "--config-path absent")
    write("part/config.yaml", "seed: 1")
    assert "The config lacks name" in error_of(command, "train --config-path part")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("plainloop ev", "evaluate"),
        ("plainloop train optimizer=ad", "optimizer=adam optimizer=adamw"),
        ("python -m src.train -m optimizer=sgd,r", "optimizer=sgd,rmsprop"),
        ("plainloop train model=resnet model.d", "model.depth="),
        ("plainloop train trainer.ep", "trainer.epochs="),
        ("plainloop predict o", "output="),
        ("plainloop train data.path=pho", ""),
    ],
)
def test_completions(line, expected, monkeypatch):
    monkeypatch.setenv("COMP_LINE", line)
    assert command("-sc query=bash") == expected + "\n"


@pytest.mark.posix
def test_bash_completes_both_commands():
    script = """
        eval "$(plainloop -sc install=bash)"
        for COMP_LINE in "plainloop train model=re" "python -m src.train see"; do
            COMP_POINT=${#COMP_LINE} COMP_WORDS=($COMP_LINE) COMP_WORDBREAKS=" ="
            _plainloop_complete
            echo "${COMPREPLY[0]}"
        done
    """
    environment = os.environ | {"PATH": PATH}
    output = subprocess.check_output(["bash", "-c", script], cwd=ROOT, env=environment, text=True)
    assert output.split() == ["resnet", "seed="]
