"""Every test runs in its own folder, on one thread, with no W&B account and no way out but loopback."""

import io
import os
import pickle
import sys
import tarfile

import numpy as np
import pytest

for name in [
    name for name in os.environ if name.startswith(("WANDB_", "PLAINLOOP_")) or name.lower().endswith("_proxy")
]:
    del os.environ[name]
os.environ |= {"OMP_NUM_THREADS": "1", "NETRC": os.devnull, "WANDB_ERROR_REPORTING": "false", "HF_HUB_OFFLINE": "1"}
os.environ["PYTHONPATH"] = os.path.dirname(__file__)
os.environ |= {"http_proxy": "http://127.0.0.1:9", "https_proxy": "http://127.0.0.1:9", "no_proxy": "127.0.0.1"}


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
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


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
