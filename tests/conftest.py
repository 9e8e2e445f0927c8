"""Every test runs in its own folder, on one thread, with no W&B account and no way out but loopback."""

import compileall
import gc
import io
import multiprocessing
import os
import pickle
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
import shortcuts
import warm_python
from hydra.core.hydra_config import HydraConfig

for name in [
    name for name in os.environ if name.startswith(("WANDB_", "PLAINLOOP_")) or name.lower().endswith("_proxy")
]:
    del os.environ[name]
os.environ |= {"OMP_NUM_THREADS": "1", "NETRC": os.devnull, "WANDB_ERROR_REPORTING": "false", "HF_HUB_OFFLINE": "1"}
os.environ["PYTHONPATH"] = os.path.dirname(__file__)
os.environ |= {"http_proxy": "http://127.0.0.1:9", "https_proxy": "http://127.0.0.1:9", "no_proxy": "127.0.0.1"}


def pytest_configure(config):
    if sys.platform == "linux" and "TESTS_PYTHON" not in os.environ:  # xdist's workers share their parent's
        folder = tempfile.TemporaryDirectory()
        server, os.environ["TESTS_PYTHON"] = warm_python.install(folder.name)
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(server.communicate)
        compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)
    if "TESTS_PYTHON" in os.environ:
        multiprocessing.set_executable(os.environ["TESTS_PYTHON"])
    shortcuts.take()


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def figures_only_if_asked(request, monkeypatch):
    """Drawing takes a third of a small run's time."""
    if request.node.get_closest_marker("draws"):
        monkeypatch.setenv("TESTS_DRAW", "1")
    else:
        monkeypatch.setattr("plainloop.runs.writer.curves_png", lambda *_: b"")
        monkeypatch.setattr("plainloop.reports.compare.plots", lambda *_: [])


@pytest.fixture(autouse=True)
def gpu_only_if_asked(request, monkeypatch):
    """The other tests compare bit for bit, also where `evaluate` would pick a GPU."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)
        monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)


@pytest.fixture(scope="session", autouse=True)
def private_wandb_folders(tmp_path_factory):
    for kind in ("CONFIG", "CACHE", "DATA"):
        os.environ[f"WANDB_{kind}_DIR"] = str(tmp_path_factory.mktemp(kind))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PLAINLOOP_CACHE", str(tmp_path / "cache"))
    yield
    HydraConfig.instance().cfg = None  # a sweep in this process leaves its own
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def pytest_runtest_setup(item):
    import torch._dynamo  # it remembers the two functions that gpu_only_if_asked replaces

    if item.get_closest_marker("gpu") and not (torch.cuda.is_available() or torch.backends.mps.is_available()):
        pytest.skip("needs a GPU")
    if item.get_closest_marker("posix") and sys.platform == "win32":
        pytest.skip("needs a POSIX system")


@pytest.fixture
def fake_cifar(monkeypatch):
    """Writes a small archive in CIFAR-10's format, which torchvision's checksums would refuse."""

    def make(root):
        monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
        pixels = np.random.default_rng(0).integers(0, 256, (6, 10, 3072), np.uint8)
        names = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]
        files = {name: {"data": data, "labels": list(range(10))} for name, data in zip(names, pixels)}
        os.makedirs(root, exist_ok=True)
        with tarfile.open(f"{root}/cifar-10-python.tar.gz", "w:gz") as archive:
            for name, content in (files | {"batches.meta": {"label_names": list("abcdefghij")}}).items():
                member, data = tarfile.TarInfo(f"cifar-10-batches-py/{name}"), pickle.dumps(content)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        return pixels

    return make
