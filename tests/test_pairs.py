"""Every pair of features works together, or is refused at the start with the reason."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    assert_same_run,
    command,
    error_of,
    finish,
    make_idx,
    make_photos,
    make_table,
    result,
    torchrun,
    train,
    weights,
    write,
)

FEATURES = {
    "data": ["mnist", "images", "table", "arrays", "dataset", "stream"],
    "task": ["classes", "numbers", "labels", "other"],
    "model": ["mlp", "cnn", "fast_cnn", "whitened_cnn", "resnet", "pretrained"],
    "precision": ["fp32", "bf16", "fp16"],
    "compile": ["eager", "compiled"],
    "augment": ["none", "crop_flip", "mixup", "cutmix"],
    "launch": ["resume", "sweep", "torchrun"],
}
REFUSED = {
    **{("table", name): "images" for name in [*FEATURES["model"][1:], "crop_flip", "cutmix"]},
    **{(name, "labels"): "a 0 or 1 for each label" for name in ("mnist", "images", "table")},
    **{("other", name): "can be averaged" for name in ("mixup", "cutmix")},
    ("stream", "torchrun"): "cannot be divided among ranks",
}
OPTIONS = {
    "numbers": "loss=mse",
    "labels": "loss=mse loss._target_=torch.nn.BCEWithLogitsLoss",
    "other": "loss._target_=samples.Shrink",
    "mlp": "model=mlp model.hidden=[8] model.dropout=0.1",
    "cnn": "model=cnn model.channels=[4] model.hidden=[]",
    "fast_cnn": "model=fast_cnn model.channels=[4,4] model.hidden=[8]",
    "whitened_cnn": "model=whitened_cnn model.width=2",
    "resnet": "model=resnet model.depth=8 model.width=2",
    "pretrained": "model=pretrained model.name=timm/test_resnet.r160_in1k model.weights=false model.input_size=16",
    "compiled": "device.compile=true",
    **{name: f"device.precision={name}" for name in FEATURES["precision"]},
    **{name: f"augment={name}" for name in FEATURES["augment"]},
}


def pairs_in(case):
    return set(itertools.combinations(case, 2))


def covering_cases():
    """A few cases that hold every allowed pair between them."""
    allowed = [case for case in itertools.product(*FEATURES.values()) if not pairs_in(case) & REFUSED.keys()]
    left, chosen, dice = set().union(*map(pairs_in, allowed)), [], random.Random(0)

    def worth(case):
        new = pairs_in(case) & left
        return sum("torchrun" in pair for pair in new), len(new), -len({"compiled", "torchrun", "sweep"} & {*case})

    while left:
        case = max(dice.sample(allowed, 1500), key=worth)
        chosen += [case] * bool(pairs_in(case) & left)
        left -= pairs_in(case)
    return chosen


def overrides(case):
    data, task = case[:2]
    kind = "labels" if task == "labels" else "class"
    if data == "mnist":
        make_idx("data", count=60)
    elif data == "images":
        make_photos()
        for number, folder in enumerate(sorted(Path("photos").iterdir())):
            folder.rename(f"photos/{number}")
    elif data == "arrays":
        targets = np.eye(3)[np.arange(40) % 3] if task == "labels" else np.arange(40) % 3
        np.savez("a.npz", x=np.random.default_rng(0).normal(size=(40, 3, 16, 16)), y=targets)
    stream = f"_target_:samples.PictureStream,kind:{kind}"
    source = {
        "mnist": "data=mnist data.root=data",
        "images": "data=images data.path=photos data.size=16",
        "table": make_table() + " data.ignore=[kind] data.target=price" * (task != "classes"),
        "arrays": "data=arrays data.path=a.npz",
        "dataset": f"data=dataset data.workers=0 +data.train={{_target_:samples.Pictures,kind:{kind}}}",
        "stream": f"data=dataset +data.train={{{stream}}} +data.val={{{stream},first:40}} "
        f"+data.test={{{stream},first:80}}",
    }[data]
    chosen = " ".join(OPTIONS.get(name, "") for name in case)
    return f"{source} {chosen} data.batch_size=8 trainer.max_batches=4 optimizer.lr=0.001"


@pytest.fixture(autouse=True)
def quick_compiler(monkeypatch):
    """Trace as torch.compile does, but generate no C++, which test_compiled.py covers."""
    patch = "import functools, torch\ntorch.compile = functools.partial(torch.compile, backend='aot_eager')\n"
    write("quick.py", patch + "from plainloop.runs.loggers import NoLogger")
    monkeypatch.setattr(torch, "compile", torch.compile)  # restored afterwards


@pytest.mark.parametrize("case", covering_cases(), ids="-".join)
def test_an_allowed_pair_equals_a_plain_unbroken_run_and_reopens(case):
    options = overrides(case) + " logger._target_=quick.NoLogger"
    if case[-1] == "resume":
        train(f"{options} trainer.epochs=1")
        run = train(options)
    elif case[-1] == "sweep":
        (run,) = (path.parent for path in train(f"-m {options}").glob("*/result.json"))
    else:
        finish(torchrun(options))
        run = Path("outputs/run")
    metrics = result(run)["metrics"]
    if case[-1] == "torchrun":  # each rank has its own draws; test_ranks.py compares the numbers
        assert result(run)["provenance"]["ranks"] == 2
    else:
        assert_same_run(run, train(options, "plain"))
    before = train(f"{options} optimizer.lr=0 device.compile=false trainer.epochs=1", "untrained")
    assert any(not value.equal(weights(before)[key]) for key, value in weights(run).items() if key.endswith("bias"))
    targets = "samples.Shrink,samples.Pictures,samples.PictureStream,torch.nn.BCEWithLogitsLoss,quick.NoLogger"
    command(f"evaluate run={run} trust=[{targets}]")
    assert json.loads((run / "evaluation.json").read_text())["test/loss"] == pytest.approx(metrics["test/loss"])


@pytest.mark.parametrize(("pair", "reason"), REFUSED.items(), ids=["-".join(pair) for pair in REFUSED])
def test_a_refused_pair_says_why_before_it_trains(pair, reason):
    case = [next((name for name in names if name in pair), names[0]) for names in FEATURES.values()]
    options = overrides(case)
    assert reason in (finish(torchrun(options), 1) if "torchrun" in pair else error_of(train, options))
    assert not Path("outputs/run/result.json").exists()


def test_augmenting_several_inputs_is_refused():
    data = "data=dataset data.workers=0 +data.train._target_=samples.Dicts data.target=label data.group=patient"
    assert "one input tensor" in error_of(train, f"{data} augment=mixup")
