"""Every source, model and example trains, resumes, evaluates and predicts on a second device, as it does on the CPU.

The device is the stand-in of second_device.py, and under the marker `gpu`, this machine's own.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    PYTHON,
    ROOT,
    checkpoint,
    command,
    make_idx,
    make_photos,
    make_table,
    read_csv,
    result,
    train,
    weights,
    words,
    write,
)
from torch import nn

import plainloop
from plainloop import device
from plainloop.runs.parallel import synchronise_batch_norm
from plainloop.sweeps.pool import workers_for
from plainloop.sweeps.worker import Accelerators

TRUST = "trust=[" + ",".join(f"samples.{name}" for name in ("Pictures", "PictureStream", "Segmenter", "Tagger")) + "]"
TIMM = "model=pretrained model.name=timm/test_efficientnet.r160_in1k model.weights=false model.input_size=32"
MNASNET = "model=pretrained model.name=mnasnet0_5 model.weights=false model.input_size=32"
STREAM = "{_target_:samples.PictureStream,kind:labels"
TINY = "model.hidden=[8]"
CASES = {  # the options, and what to predict
    "digits-mlp": (
        f"{TINY} model.batch_norm=true augment=mixup trainer.ema_decay=0.9 trainer.clip_norm=1",
        "digits.npy",
    ),
    "mnist-fast_cnn": ("data=mnist data.root=data model=fast_cnn augment=cutmix loss.weight=balanced", "grey.npy"),
    "fashion-cnn": ("data=fashion_mnist data.root=data model=cnn model.channels=[4] optimizer=muon", "grey.npy"),
    "fashion-whitened": ("data=fashion_mnist data.root=data model=whitened_cnn model.width=2", "grey.npy"),
    "gpt": (
        "experiment=shakespeare data.path=text.txt data.context=6 data.test_size=0.2 model.width=8 scheduler=none "
        "trainer.max_steps=null trainer.val_every_steps=null loop.sample_length=3",
        None,
    ),
    "cifar": (f"data=cifar10 data.root=data data._target_=own.cifar10 {TINY} augment=flip", "cifar.npy"),
    "images-resnet": (
        "data=images data.path=photos data.size=16 model=resnet model.depth=8 model.width=4 augment=crop_flip",
        "photos",
    ),
    "images-frozen": (f"data=images data.path=photos data.size=16 {TIMM} optimizer=adamw", "photos"),
    "table": ("data=table data.path=plants.csv data.target=kind scheduler=none", "plants.csv"),
    "table-numbers": (f"data=table data.path=plants.csv data.target=price model=mlp {TINY} loss=mse", "plants.csv"),
    "arrays-masks": ("data=arrays data.path=masks.npz model._target_=samples.Segmenter augment=crop", "colour.npy"),
    "arrays-tokens": ("data=arrays data.path=tokens.npz data.tokens=true model._target_=samples.Tagger", "tokens.npz"),
    "dataset": (
        f"data=dataset data.workers=0 +data.train._target_=samples.Pictures {TINY} augment=erase",
        "colour.npy",
    ),
    "stream-labels": (
        f"data=dataset +data.train={STREAM}}} +data.val={STREAM},first:40}} +data.test={STREAM},first:80}} {TINY} "
        "loss=mse loss._target_=torch.nn.BCEWithLogitsLoss",
        "colour.npy",
    ),
    "float64-targets": (
        f"data=dataset data.workers=0 +data.train._target_=own.Doubles {TINY} loss._target_=own.Distance",
        "rows.npy",
    ),
    "distillation": (f"{TINY} loop=distillation loop.teacher=outputs/teacher", "digits.npy"),
    "sam": (f"{TINY} loop=sam", "digits.npy"),
    "gan": (
        "experiment=gan model.width=8 loop.discriminator.width=8",
        None,
    ),  # a generator takes no inputs to predict on
}
OWN = """
    import torch
    from plainloop.data import builtin

    def cifar10(root):
        from unittest.mock import patch
        with patch("torchvision.datasets.cifar.check_integrity"):
            return builtin.cifar10(root)

    class Doubles(torch.utils.data.Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, i):
            return torch.tensor([i, i % 3]).double(), i / 40

    class Distance(torch.nn.Module):
        task = "other"

        def __init__(self, **_):
            super().__init__()

        def forward(self, output, targets):
            return (output[:, 0] - targets).abs().mean()
"""


def on_second_device(*commands):
    done = subprocess.run([PYTHON, ROOT / "tests/second_device.py", *commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def on_gpu(*commands):
    return "".join(command(line) for line in commands)


@pytest.fixture(params=[on_second_device, pytest.param(on_gpu, marks=pytest.mark.gpu)])
def elsewhere(request):
    return request.param


def make_inputs():
    random = np.random.default_rng(0)
    make_idx("data", count=40), make_idx("data", "FashionMNIST", count=40), make_photos(count=8), make_table(count=60)
    for name, shape in {
        "digits": (1, 8, 8),
        "grey": (1, 28, 28),
        "colour": (3, 16, 16),
        "cifar": (3, 32, 32),
        "rows": (2,),
    }.items():
        np.save(name, random.uniform(0, 16, (3, *shape)))
    pictures, tokens = random.normal(size=(40, 3, 16, 16)), random.integers(50, size=(40, 6))
    np.savez("masks", x=pictures, y=pictures.argmax(1)), np.savez("tokens", x=tokens, y=tokens % 3)
    write("own.py", OWN)


@pytest.mark.parametrize("case", CASES)
def test_train_resume_evaluate_and_predict(case, elsewhere, fake_cifar):
    options, inputs = CASES[case]
    make_inputs(), fake_cifar("data"), write("text.txt", " ".join(map(str, range(200))))
    own = (
        f"--config-dir {(ROOT / 'examples' / case / 'conf').as_posix()}" if (ROOT / "examples" / case).exists() else ""
    )
    options += f" {own} data.batch_size=8 trainer.max_batches=2 optimizer.lr=0.001"
    opening = f"{own} {TRUST[:-1]},own.cifar10,own.Doubles,own.Distance,torch.nn.BCEWithLogitsLoss]"
    if case == "distillation":
        train(f"{TINY} trainer.max_batches=1", "teacher")

    commands = [f"train {words(f'{options} device=auto trainer.epochs={epochs}', 'run')}" for epochs in (1, 2)]
    if inputs:
        commands += [f"evaluate run=outputs/run {opening}"]
        commands += [f"predict run=outputs/run {opening} input={inputs} output=there.csv"]
    output = elsewhere(*commands)
    run = Path("outputs/run")
    assert "Continuing after" in output and result(run)["provenance"]["hardware"]["device"] != "cpu"
    assert all(tensor.is_cpu for tensor in weights(run).values())
    if elsewhere is on_second_device:  # a real one draws other random numbers
        assert result(run)["metrics"] == pytest.approx(result(train(options, "cpu"))["metrics"], rel=1e-3)
    if inputs:
        scores = json.loads((run / "evaluation.json").read_text())
        assert scores["test/loss"] == pytest.approx(result(run)["metrics"]["test/loss"], rel=1e-5)
        command(f"predict run=outputs/run device=cpu {opening} input={inputs} output=here.csv")
        last_cells = [[list(row.values())[-1].split() for row in read_csv(name)] for name in ("there.csv", "here.csv")]
        np.testing.assert_allclose(*np.array(last_cells, float), rtol=1e-3, atol=1e-5)


def test_fp16_steps_only_through_the_scaler(elsewhere):
    elsewhere(f"train {words(f'{TINY} device=auto device.precision=fp16 optimizer=adam trainer.max_batches=9', 'run')}")
    assert checkpoint(Path("outputs/run"))["scaler"]["scale"] > 1


def test_a_run_moves_between_devices_whose_layouts_differ():
    options = "model=cnn model.channels=[4,4] optimizer=adam trainer.max_batches=2"
    train(f"{options} trainer.epochs=1")
    on_second_device("train resume=outputs/run device.name=auto trainer.epochs=2")
    command("train resume=outputs/run device.name=cpu trainer.epochs=3")
    unbroken = train(f"{options} trainer.epochs=3", "unbroken")
    torch.testing.assert_close(weights(Path("outputs/run")), weights(unbroken), rtol=0, atol=1e-4)


def test_a_model_that_needs_its_layers_versions_opens_and_is_built_on(elsewhere):
    options = f"{MNASNET} trainer.max_batches=1 data.batch_size=2 trainer.epochs=1"
    elsewhere(f"train {words(f'{options} device=auto', 'run')}")
    run = train(f"{options} init_from=outputs/run", "child")
    stored = checkpoint(run, "best")
    torch.save(stored | {"model": dict(stored["model"])}, run / "checkpoints/best.pt")  # as 0.2.0 did on a GPU
    torch.testing.assert_close(plainloop.load(run, device="cpu").model.state_dict(), stored["model"])


def test_synchronising_batch_norm_keeps_timms_activations():
    import timm

    model = nn.Sequential(nn.BatchNorm2d(3), timm.create_model("test_efficientnet"))
    images = torch.randn(4, 3, 32, 32)
    before = model(images)
    synchronise_batch_norm(model)
    assert isinstance(model[0], nn.SyncBatchNorm)
    torch.testing.assert_close(model(images), before)


def test_training_keeps_tf32_as_torch_has_it_and_scoring_does_not():
    write(
        "watching.py",
        """
        import torch
        from plainloop.models.mlp import MLP
        SEEN = set()
        class Model(MLP):
            def forward(self, inputs):
                SEEN.add((torch.is_grad_enabled(), len(inputs), torch.backends.cudnn.allow_tf32))
                return super().forward(inputs)
        """,
    )
    run = train("model._target_=watching.Model trainer.max_batches=2")
    plainloop.load(run, ["trust=watching.Model"]).predict(np.zeros((5, 64)))
    import watching

    probe = (False, 32, True)
    assert {probe, (True, 32, True), (False, 64, False), (False, 5, False)} == watching.SEEN


def test_a_full_gpu_is_not_taken_for_a_model_that_cannot_be_scored():
    source = "import torch\nfrom plainloop.models.mlp import MLP\nclass Model(MLP):\n    full = [True]\n"
    source += "    def forward(self, x):\n        if self.full and self.full.pop(): raise torch.OutOfMemoryError\n"
    write("crowded.py", source + "        return super().forward(x)")
    with pytest.raises(torch.OutOfMemoryError):
        train("model._target_=crowded.Model")


def test_torchrun_on_a_mac_takes_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert device.find("auto").type == "mps"
    monkeypatch.setattr(device.ranks, "COUNT", 2)
    assert device.find("auto").type == "cpu"
    with pytest.raises(device.UserError, match="torchrun cannot use device=mps"):
        device.find("mps")


@pytest.mark.parametrize(
    ("gpus", "free_gib", "cores", "expected"),
    [(0, 0, 6, 6), (1, 80, 4, 4), (1, 80, 64, 8), (2, 7, 16, 6), (1, 1, 16, 1), (4, 80, 2, 4), (1, 0, 10, 1)],
)
def test_jobs_share_a_gpu_as_its_memory_and_the_cores_allow(gpus, free_gib, cores, expected):
    assert workers_for(Accelerators(gpus, free_gib * 2**30), cores) == expected
