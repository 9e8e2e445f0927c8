"""Splits, the built-in data sets, arrays, Datasets and augmentation."""

import functools
import gc
import multiprocessing
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    FRAGILE,
    NOISY,
    assert_same_run,
    command,
    error_of,
    finish,
    make_idx,
    read_csv,
    result,
    snapshot,
    start,
    train,
    write,
)
from samples import Dicts, Pairs
from torchvision import datasets

import plainloop
from plainloop.base.settings import Splitting
from plainloop.data import builtin
from plainloop.data.augment import Augment
from plainloop.data.dataset import dataset
from plainloop.data.pipeline import stores
from plainloop.data.pipeline.prepare import prepare
from plainloop.data.source import Source
from plainloop.data.spec import Spec


def splitting(**options):
    return Splitting(
        **{"val_size": None, "test_size": None, "split_seed": 0, "folds": 5, "fold": None, "normalize": True} | options
    )


@pytest.mark.parametrize("seed", range(20))
def test_splits_are_exact_stratified_partitions(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(60, 900))
    labels, val = random.choice(4, count, p=random.dirichlet([2] * 4)), int(random.integers(5, 30))
    source = Source(random.normal(size=(count, 3)), labels, list("abcd"))
    parts = prepare(source, "classification", splitting(val_size=val, test_size=0.25, split_seed=seed)).rows
    assert sorted(np.concatenate(list(parts.values()))) == list(range(count))
    assert (len(parts["val"]), len(parts["test"])) == (val, round(count / 4))
    for part in parts.values():
        expected = np.bincount(labels, minlength=4) * len(part) / count
        assert np.abs(np.bincount(labels[part], minlength=4) - expected).max() < 2


@pytest.mark.parametrize("seed", range(10))
def test_folds_cover_everything_once_and_never_part_a_group_or_a_copy(seed):
    random = np.random.default_rng(seed)
    inputs, groups = random.normal(size=(400, 2)), random.integers(0, 150, 400)
    inputs[:15] = inputs[-15:]
    source = Source(inputs, random.integers(0, 3, 400), groups=groups)
    folds = [prepare(source, "classification", splitting(fold=fold)).rows for fold in range(5)]
    assert sorted(np.concatenate([parts["test"] for parts in folds])) == list(range(400))
    for parts in folds:
        assert 60 < len(parts["test"]) < 100
        for keys in (groups, inputs[:, 0]):
            assert sum(len(set(keys[part])) for part in parts.values()) == len(set(keys))


def test_scaling_is_fitted_on_the_training_split_alone():
    random = np.random.default_rng(0)
    inputs, targets = np.c_[random.normal(1e3, 2, 100), np.full(100, 7)].astype(np.float32), random.normal(1e9, 5, 100)
    prepared = prepare(Source(inputs, targets), "regression", splitting())
    spec, train = prepared.spec, prepared.rows["train"]
    assert spec.mean == pytest.approx(inputs[train].astype(float).mean(0))
    assert spec.std == pytest.approx([inputs[train, 0].astype(float).std(), 1])
    assert spec.in_target_units(prepared.store(spec).targets).ravel().numpy() == pytest.approx(targets, abs=1e-4)
    assert spec.target_std == pytest.approx([targets[train].std()])


def test_archives_are_read_in_place_as_torchvision_reads_them(fake_cifar):
    make_idx("data")
    pixels, before = fake_cifar("data"), snapshot(Path("data"))
    source, cifar = builtin.mnist("data"), builtin.cifar10("data")
    assert snapshot(Path("data")) == before
    assert np.array_equal(cifar.inputs, pixels.reshape(60, 3, 32, 32)) and len(cifar.given["test"]) == 10
    for archive in Path("data/MNIST/raw").iterdir():
        datasets.utils.extract_archive(archive, remove_finished=True)
    theirs = datasets.MNIST("data", train=False)
    assert np.array_equal(source.inputs[source.given["test"], 0], theirs.data)
    assert np.array_equal(builtin.mnist("data").targets[200:], theirs.targets)


def test_absent_data_is_downloaded_or_the_error_says_where_to_put_it(monkeypatch):
    make_idx("served")
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory="served"))
    monkeypatch.setattr(datasets.MNIST, "resources", [(name, None) for name, _ in datasets.MNIST.resources])
    monkeypatch.setattr(datasets.MNIST, "mirrors", ["http://127.0.0.1:9/"])
    message = error_of(train, "data=mnist")
    assert "train-images-idx3-ubyte.gz" in message and str(Path("cache/MNIST/raw")) in message
    monkeypatch.setattr(datasets.MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/MNIST/raw/"])
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    assert result(train("data=mnist"))["samples"] == {"train": 180, "val": 20, "test": 50}
    server.shutdown()
    write("cache/MNIST/raw/t10k-labels-idx1-ubyte.gz", "<html>")
    assert "t10k-labels-idx1-ubyte.gz is damaged" in error_of(train, "data=mnist", "other")


def test_arrays_train_alike_from_npz_npy_and_a_mapped_file(monkeypatch):
    random = np.random.default_rng(0)
    x, y = random.integers(0, 256, (90, 6, 5, 3), np.uint8), random.choice(["cat", "dog"], 90)
    np.savez("a.npz", X=x, labels=y), np.save("x.npy", np.asfortranarray(x)), np.save("y.npy", y)
    run = train("data=arrays data.path=a.npz model=cnn")
    monkeypatch.setattr(stores, "IN_MEMORY_BYTES", 0)
    assert_same_run(train("data=arrays data.path=x.npy data.target=y.npy model=cnn", "mapped"), run)
    assert set(plainloop.load(run).predict("x.npy")["prediction"]) <= {"cat", "dog"}


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"x": np.eye(40), "y": np.arange(39) % 2}, "40 inputs but 39 targets"),
        ({"x": np.full((40, 2), np.nan), "y": np.arange(40) % 2}, "NaN"),
        ({"x": np.eye(40), "y": np.arange(40) / 7}, "Add loss=mse"),
        ({"x": np.eye(40), "y": np.zeros(40)}, "only the class"),
        ({"x": np.eye(40), "y": np.eye(40)}, "one label per sample"),
        ({"x": np.eye(40), "y": np.eye(40) / 2}, "must be class indices"),
        ({"x": np.eye(40), "y": -np.eye(40, dtype=int)}, "+loss.ignore_index=-1"),
        ({"a": np.eye(40), "b": np.zeros(40)}, "Set data.inputs to one of: a, b"),
        ({"x": np.array([{}, {}]), "y": np.zeros(2)}, "not a file of plain arrays"),
    ],
)
def test_bad_arrays(arrays, expected):
    np.savez("a.npz", **arrays)
    assert expected in error_of(train, "data=arrays data.path=a.npz")


@pytest.mark.posix
def test_a_dataset_resumes_exactly_whatever_the_number_of_workers():
    options = f"{NOISY} {FRAGILE} model.dropout=0.3 data.batch_size=8"
    whole = train(f"{options} data.workers=0", "whole")
    write("fault-seed0-13", "CTRL-C")
    finish(start(f"{options} data.workers=2"), 130)
    assert_same_run(train(f"{options} data.workers=0"), whole)
    trust = "trust=[samples.Pairs,samples.Fragile]"
    assert f"test/loss {result(whole)['metrics']['test/loss']:.4f}" in command(f"evaluate run={whole} {trust}")
    write("new.yaml", "{_target_: samples.Pairs, count: 4}")
    command(f"predict run={whole} {trust} input=new.yaml output=out.csv")
    assert [row["prediction"] for row in read_csv("out.csv")] == ["low", "high", "low", "high"]


def test_a_datasets_randomness_depends_on_the_epoch_and_the_index_alone():
    store = dataset(Pairs(), "classification", workers=0).inputs

    def draw(rows, epoch):
        return next(store.load([torch.tensor(rows)], (0, epoch)))[0][:, 2].tolist()

    assert draw([3, 4], 0) == draw([4, 3], 0)[::-1]
    assert len({*draw([3, 4], 0), *draw([3, 4], 1)}) == 4


def test_dict_samples_with_groups():
    write("conf/model/two.yaml", "_target_: samples.TwoInputs")
    options = "+data.train._target_=samples.Dicts data.workers=0 data.group=patient --config-dir conf model=two"
    assert "no key 'target'" in error_of(train, f"data=dataset {options}")
    run = train(f"data=dataset {options} data.target=label trainer.epochs=20")
    assert result(run)["metrics"]["test/accuracy"] == 1 and all(n % 6 == 0 for n in result(run)["samples"].values())
    model = plainloop.load(run, ["trust=samples.Dicts"], config_dir="conf")
    assert model.predict(Dicts(2))["prediction"].tolist() == ["low", "high"]


def test_an_iterable_dataset_resumes_at_an_epoch_boundary_and_says_so():
    options = (
        f"data=dataset +data.train._target_=samples.Stream +data.val={{_target_:samples.Pairs,first:200}} {FRAGILE}"
    )
    write("fault-seed0-6", "SIGTERM")
    assert "saved after epoch 1" in error_of(train, options)
    run = train(options)
    assert_same_run(run, train(options, "whole"))
    assert "resumes at an epoch boundary" in (run / "train.log").read_text()
    assert "cannot be split" in error_of(train, f"{options} data.test_size=5", "split")


def augmented(images, targets=None, **options):
    torch.manual_seed(0)
    spec = Spec("classification", list(images.shape[1:]), "uint8", 2, ["a", "b"])
    return Augment(spec, **options)(images, torch.zeros(len(images)).long() if targets is None else targets)


def test_a_crop_can_reflect_the_edge():
    image = torch.arange(1, 97, dtype=torch.uint8).view(2, 6, 8)
    padded = torch.from_numpy(np.pad(image, [(0, 0), (1, 1), (1, 1)], mode="reflect"))
    crops = torch.stack([padded[:, i : i + 6, j : j + 8] for i in range(3) for j in range(3)])
    images = image.expand(400, -1, -1, -1)
    assert augmented(images, crop_padding=1, reflect=True)[0].unique(dim=0).equal(crops.unique(dim=0))
    assert "too small to reflect 8" in error_of(train, "augment=crop augment.crop_padding=8 augment.reflect=true")


def test_each_sample_gets_its_own_crop_flip_and_rectangle():
    image = torch.arange(1, 97, dtype=torch.uint8).view(2, 6, 8)
    images, padded = image.expand(400, -1, -1, -1), torch.nn.functional.pad(image, [1] * 4)
    crops = torch.stack([padded[:, i : i + 6, j : j + 8] for i in range(3) for j in range(3)])
    assert augmented(images, crop_padding=1)[0].unique(dim=0).equal(crops.unique(dim=0))
    flipped = augmented(images, flip=0.25)[0]
    assert 70 < sum(x.equal(image.flip(-1)) for x in flipped) == 400 - sum(x.equal(image) for x in flipped) < 130
    blank = augmented(images, erase=0.5)[0][:, 0] == 0
    assert 160 < blank.flatten(1).any(1).sum() < 240 and len(blank.unique(dim=0)) > 80
    assert blank.equal(blank.any(1, keepdim=True) & blank.any(2, keepdim=True))


@pytest.mark.parametrize("options", [{"mixup": 1.0}, {"cutmix": 1.0}, {"mixup": 0.4, "cutmix": 1.0}])
def test_mixed_targets_match_the_share_of_pixels(options):
    targets = torch.arange(64) % 2
    images, mixed = augmented((targets * 200).byte().view(-1, 1, 1, 1).expand(-1, 3, 12, 12), targets, **options)
    torch.testing.assert_close(mixed[:, 1], images.mean((1, 2, 3)) / 200)
    assert len(mixed[:, 1].unique()) > 10 and torch.allclose(mixed.sum(1), torch.ones(64))


def test_augmentation_never_touches_validation():
    plain, heavy = (train(f"optimizer.lr=0 augment={name}", name) for name in ("none", "crop_flip"))
    assert result(plain)["metrics"]["val/loss"] == result(heavy)["metrics"]["val/loss"]
    assert result(plain)["metrics"]["train/loss"] != result(heavy)["metrics"]["train/loss"]


def test_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    from plainloop.data.builtin import digits

    assert np.array_equal(digits().inputs[:, 0], load_digits().images)
    assert np.array_equal(digits().targets, load_digits().target)


def test_a_datasets_workers_are_told_to_end_once_its_run_is_over(monkeypatch):
    """A worker that is not told is terminated, after a wait of 5 s."""
    terminated = []
    monkeypatch.setattr(multiprocessing.Process, "terminate", lambda worker: terminated.append(worker) or worker.kill())
    before = set(multiprocessing.active_children())
    gc.disable()
    try:
        train(f"{NOISY} data.workers=1")
        workers = set(multiprocessing.active_children()) - before
    finally:
        gc.enable()
    gc.collect()
    assert workers and not terminated and not any(worker.is_alive() for worker in workers)
