"""Drive plainloop through its command line, in this process or in a new one, and read what it wrote."""

import contextlib
import csv
import gzip
import importlib
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from plainloop import cli

ROOT = Path(__file__).resolve().parents[1]
PYTHON = os.environ.get("TESTS_PYTHON", sys.executable)  # see warm_python.py
SCRIPT = str(ROOT / "src/train.py")
PATH = os.pathsep.join([os.path.dirname(PYTHON), sysconfig.get_path("scripts"), os.environ["PATH"]])
KILLED = 9 if sys.platform == "win32" else -9  # the exit code after os.kill(pid, 9)
MAIN = [PYTHON, SCRIPT]
FRAGILE = "model._target_=samples.Fragile"
NOISY = "data=dataset +data.train._target_=samples.Pairs +data.train_clean={_target_:samples.Pairs,noise:0}"
TEXTBOOK = """\
def fit(run, data, model, criterion, optimizer, scheduler, device):
    for epoch in run.epochs():
        model.train()
        for inputs, targets in run.batches(data.train):
            with device.autocast():
                loss = criterion(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            run.log(loss=loss)
        run.validate(model)
"""


def split(line):
    """As a shell does, except that on Windows a backslash is part of a path."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""
    return list(lexer)


def command(line):
    out = io.StringIO()
    with contextlib.redirect_stdout(out):
        cli.main(split(line))
    return out.getvalue()


def words(overrides, name):
    """Quick defaults, for the keys that `overrides` leaves alone."""
    defaults = {"logger": "none", "device": "cpu", "trainer.epochs": 2, "name": name}
    given = {word.partition("=")[0] for word in split(overrides)}
    return " ".join(f"{key}={value}" for key, value in defaults.items() if key not in given) + " " + overrides


def train(overrides="", name="run"):
    command(f"train {words(overrides, name)}")
    return Path("outputs", name)


def error_of(action, *arguments, **options):
    """The short message of a command that must exit non-zero."""
    err = io.StringIO()
    with contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stopped:
        action(*arguments, **options)
    assert stopped.value.code
    assert "Traceback" not in err.getvalue()
    assert len(err.getvalue().splitlines()) <= 16
    return err.getvalue()


def start(overrides, name="run", python=PYTHON, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    return subprocess.Popen([python, SCRIPT, *split(words(overrides, name))], **pipes | options)


def torchrun(overrides, name="run", restarts=0, ranks=2):
    if sys.platform == "win32":
        pytest.skip("torchrun does not start with torch's Windows build, which lacks libuv")
    launcher = [PYTHON, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", f"--max-restarts={restarts}"]
    place = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    line = [*launcher, *place, SCRIPT, *split(words(overrides, name))]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    return subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process, code=0):
    output = process.communicate(timeout=200)[0]
    assert process.returncode == code, output
    return output


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def result(run):
    return json.loads((run / "result.json").read_text())


def rows(run, key="step"):
    return [row for row in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()) if key in row]


def weights(run, name="last"):
    return checkpoint(run, name)["model"]


def assert_same_run(first, second):
    for name in ("last", "best"):
        torch.testing.assert_close(weights(first, name), weights(second, name), rtol=0, atol=0)
    timeless = [[row | {"epoch_seconds": 0} for row in rows(run)] for run in (first, second)]
    assert timeless[0] == timeless[1]
    assert result(first)["metrics"] == result(second)["metrics"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")


def forget_modules():
    """As a new process would, forget the modules in the test's own folder, and their compiled copies."""
    for name, module in list(sys.modules.items()):
        if repr(os.getcwd()).strip("'") in repr(vars(module).get("__spec__")):
            del sys.modules[name]
    for folder in Path().rglob("__pycache__"):
        shutil.rmtree(folder)
    importlib.invalidate_caches()


def own_loop(source, keys="", name="mine"):
    """Save a loop as a user would, and return the words that choose it."""
    write(f"{name}.py", source)
    write(f"conf/loop/{name}.yaml", f"_target_: {name}.fit\n{keys}")
    sys.modules.pop(name, None)
    return f"--config-dir conf loop={name}"


def checkpoint(run, name="last"):
    return torch.load(run / f"checkpoints/{name}.pt", weights_only=True)


def make_idx(root, name="MNIST", count=200):
    """Archives in MNIST's format. The label is the place of a bright row."""
    raw, random = Path(root, name, "raw"), np.random.default_rng(0)
    raw.mkdir(parents=True)
    for split, size in {"train": count, "t10k": 50}.items():
        labels, images = np.arange(size) % 10, random.integers(0, 60, (size, 28, 28))
        images[np.arange(size), 2 * labels] = 255
        for kind, array in {"images-idx3": images, "labels-idx1": labels}.items():
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (raw / f"{split}-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


def make_photos(root="photos", classes=("blue", "green", "red"), count=14, seed=0):
    random = np.random.default_rng(seed)
    for name in classes:
        Path(root, name).mkdir(parents=True)
        for i in range(count):
            pixels = random.integers(0, 90, (20 + i, 24, 3), np.uint8)
            pixels[..., ("red", "green", "blue").index(name)] += 150
            Image.fromarray(pixels).save(Path(root, name, f"p{i // 2}_{i}.png"))


def make_table(path="plants.csv", count=200):
    """`kind` follows the width and the colour, and `price` the width."""
    random, lines = np.random.default_rng(0), ["plant_id,width,colour,note,garden,price,kind"]
    for i in range(count):
        width, colour = round(random.uniform(1, 9), 2), random.choice(["red", "white"])
        kind, shown = "rose" if colour == "red" else "lily" if width > 5 else "daisy", "" if i % 50 == 7 else width
        lines.append(f"{i + 1},{shown},{colour},seen on day {i},g{i % 10},{5000 + 1000 * width:.1f},{kind}")
    write(path, "\n".join(lines) + "\n")
    return f"data=table data.path={path} data.target=kind data.ignore=[price]"
