"""Nothing that was trained on is scored, and splits come out as they were asked for."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    NOISY,
    TEXTBOOK,
    checkpoint,
    command,
    error_of,
    make_idx,
    make_table,
    own_loop,
    result,
    train,
    words,
    write,
)
from PIL import Image
from samples import Counted, Pairs
from test_data import splitting

from plainloop.data import builtin
from plainloop.data.dataset import dataset, scan
from plainloop.data.pipeline.prepare import prepare
from plainloop.data.source import Source
from plainloop.data.table import table

MEMORISE = "optimizer=adam optimizer.lr=0.003 trainer.epochs=12 data.batch_size=32 trainer.monitor=null"
DATASET = """
    import numpy as np

    class Stored:
        def __init__(self, suffix=""):
            with np.load("coins.npz") as file:
                self.inputs, self.targets = file["x" + suffix], file["y" + suffix]

        def __len__(self):
            return len(self.targets)

        def __getitem__(self, index):
            return self.inputs[index].reshape(-1) / 128 - 1, self.targets[index]
"""


def coin_flips(generator, count=300, copies=1):
    """Random pictures with random labels, in a random order."""
    order = generator.permutation(np.arange(count).repeat(copies))
    return generator.integers(0, 256, (count, 8, 8), np.uint8)[order], generator.integers(0, 2, count)[order]


def save(kind, parts):
    """`parts` has inputs and labels for "", or for each of a source's own splits. Returns the words that read them."""
    shutil.rmtree("coins", ignore_errors=True)
    if kind == "table":
        inputs, labels = parts[""]
        lines = [f"{i + 1},{','.join(map(str, row.ravel()))},{'ht'[labels[i]]}" for i, row in enumerate(inputs)]
        write("coins.csv", "\n".join([f"id,{','.join(f'v{i}' for i in range(64))},coin", *lines]))
        return "data=table data.path=coins.csv data.target=coin model=mlp"
    if kind == "images":
        for split, (inputs, labels) in parts.items():
            for index, (pixels, label) in enumerate(zip(inputs, labels)):
                Path("coins", split, "ht"[label]).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(Path("coins", split, "ht"[label], f"{index}.png"))
        return "data=images data.path=coins data.size=8 data.channels=1"
    arrays = {f"{key}_{split}".strip("_"): array for split, pair in parts.items() for key, array in zip("xy", pair)}
    np.savez("coins.npz", **arrays)
    if kind == "arrays":
        return "data=arrays data.path=coins.npz"
    write("stored.py", DATASET)
    nodes = [f"+data.{name or 'train'}={{_target_:stored.Stored,suffix:'{name and '_' + name}'}}" for name in parts]
    return "data=dataset data.workers=0 " + " ".join(f'"{node}"' for node in nodes)


def assert_chance(run, copies):
    """Within 3.5 standard errors, although the model knows its training samples by heart."""
    found = result(run)
    assert found["metrics"]["train/loss"] < 0.2
    for split in ("val", "test"):
        if found["samples"][split]:
            assert found["metrics"][f"{split}/accuracy"] < 0.5 + 3.5 * 0.5 / (found["samples"][split] / copies) ** 0.5


@pytest.mark.parametrize("seed", range(16))
def test_random_labels_never_score_above_chance(seed):
    generator = np.random.default_rng(seed)
    kind = ["arrays", "table", "images", "dataset"][seed % 4]
    copies = int(generator.integers(1, 4))
    inputs, labels = coin_flips(generator, copies=copies)

    def write_data(count):
        parts = {"": (inputs[:count], labels[:count])}
        if kind != "table" and seed % 8 >= 4:  # its own splits, which overlap
            parts = {"train": parts[""], "test": (inputs[:100], labels[:100])}
        return save(kind, parts)

    def split_options():
        choices = ["", "data.split_seed=1", "data.split_seed=2 data.test_size=0.4", "data.fold=1", "data.val_size=0"]
        return f"{MEMORISE} {generator.choice(choices)}"

    has_grown = seed >= 8
    first = split_options()
    parent = train(f"{write_data(len(labels) * 2 // 3 if has_grown else len(labels))} {first}", "parent")
    assert_chance(parent, copies)
    data = write_data(len(labels))
    assert_chance(train(f"{data} {first} init_from={parent}", "same"), copies)
    try:
        assert_chance(train(f"{data} {split_options()} init_from=outputs/same", "other"), copies)
    except SystemExit:
        assert not Path("outputs/other/checkpoints").exists()


@pytest.mark.parametrize(
    ("change", "mend"),
    [
        ("data.split_seed=1", "data.split_seed=0"),
        ("data.fold=2", "data.fold=null"),
        ("data.test_size=0.5", "size=null"),
    ],
)
def test_a_parent_that_split_otherwise_is_refused_by_name(change, mend):
    parent = train("", "parent")
    assert mend in error_of(train, f"init_from={parent} {change}")
    loop = own_loop(
        TEXTBOOK.replace("    for epoch", "    __import__('plainloop').load('outputs/parent')\n    for epoch")
    )
    assert mend in error_of(train, f"{loop} {change}")
    assert not Path("outputs/run/checkpoints").exists()
    (parent / "trained_on.npz").unlink()  # as in a run of release 0.2.0
    assert mend in error_of(train, f"init_from={parent} {change}")
    assert result(train(f"init_from={parent}"))["samples"] == result(parent)["samples"]


def test_the_same_photos_at_another_size_are_still_the_same():
    data = save("images", {"": coin_flips(np.random.default_rng(0), 60)}) + " model=cnn model.channels=[4]"
    parent = train(data, "parent")
    assert "data.split_seed=0" in error_of(train, f"{data} data.size=12 data.split_seed=1 init_from={parent}")


def test_on_grown_data_a_child_scores_only_what_is_new_to_it_even_once_its_parent_is_gone():
    inputs, labels = coin_flips(np.random.default_rng(0))
    parent = train(save("arrays", {"": (inputs[:200], labels[:200])}), "parent")
    child = train(f"{save('arrays', {'': (inputs, labels)})} init_from={parent}")
    assert 20 < result(child)["samples"]["test"] < 50
    assert "are not scored, because the run in init_from" in (child / "train.log").read_text()
    shutil.rmtree(parent)
    command(f"train resume={child} trainer.epochs=3")
    assert f"test/loss {result(child)['metrics']['test/loss']:.4f}" in command(f"evaluate run={child}")


def test_copies_of_a_sources_own_test_samples_leave_training_and_a_sweep_says_so():
    x, y = np.arange(160.0).reshape(80, 2), np.arange(80) % 2
    np.savez("a.npz", x_train=x[:60], y_train=y[:60], x_test=x[58:], y_test=1 - y[58:])
    options = "data=arrays data.path=a.npz data.val_size=0"
    assert result(train(options))["samples"] == {"train": 58, "val": 0, "test": 22}
    output = command(f"train {words(f'-m hydra/launcher=basic {options} seed=0,1', 'sweep')}")
    assert output.count("2 training samples have a copy in the test split, and are left out") == 1
    np.savez("a.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    assert "share no samples" in error_of(train, options, "all")


def test_a_built_in_data_set_keeps_its_official_split():
    make_idx("data")
    source = builtin.mnist("data")
    source.inputs[-1] = source.inputs[0]
    assert len(prepare(source, "classification", splitting(val_size=0)).rows["train"]) == 200


def test_a_random_dataset_is_refused_until_its_clean_samples_are_given():
    noisy = "data=dataset data.workers=0 +data.train._target_=samples.Pairs"
    assert "data.train_clean" in error_of(train, noisy)
    assert "the test samples" in error_of(train, f"{noisy} +data.val={{_target_:samples.Pairs,first:200}}")
    assert "same order" in error_of(train, f"{NOISY} +data.train_clean.count=7")
    still = "optimizer.lr=0 data.workers=0"
    given = result(train(f"{NOISY} {still}"))["metrics"]
    clean = result(train(f"data=dataset +data.train={{_target_:samples.Pairs,noise:0}} {still}", "clean"))["metrics"]
    assert (given["val/loss"], given["test/loss"]) == (clean["val/loss"], clean["test/loss"])
    assert given["train/loss"] != clean["train/loss"]


def test_a_dataset_with_a_generator_of_its_own_counts_as_random():
    class Own(Pairs):
        generator = np.random.default_rng(0)

        def __getitem__(self, index):
            return self.generator.normal(size=3), index % 2

    store = dataset(Own(), "classification", workers=0).inputs
    assert store.is_random and not store.has_changed()


@pytest.mark.parametrize("split_seed", range(5))
@pytest.mark.parametrize("with_ids", [False, True])
def test_a_table_of_few_distinct_rows_splits_at_its_size_and_class_shares(split_seed, with_ids):
    generator = np.random.default_rng(0)
    deck, sex = generator.choice(list("ABCD"), 2000, p=[0.1, 0.2, 0.3, 0.4]), generator.choice(["f", "m"], 2000)
    lived = (sex == "f") & ((deck == "A") | (generator.random(2000) < 0.7))
    lines = [f"{i if with_ids else ''},{deck[i]},{sex[i]},{lived[i]}" for i in range(2000)]
    write("ship.csv", "\n".join(["id,deck,sex,lived", *lines]))
    prepared = prepare(table("ship.csv", "lived"), "classification", splitting(split_seed=split_seed))
    assert [len(prepared.rows[name]) for name in ("val", "test")] == [300, 400] and prepared.division.notes == []
    assert lived[prepared.rows["test"]].mean() == pytest.approx(lived.mean(), abs=0.005)
    assert len({(deck[row], sex[row]) for row in prepared.rows["test"]}) == 8


@pytest.mark.parametrize("seed", range(10))
def test_a_split_of_groups_is_even_or_says_why_not(seed):
    generator = np.random.default_rng(seed)
    groups = generator.integers(0, [3, 40][seed % 2], 600)
    labels = groups % 2
    source = Source(generator.normal(size=(600, 2)), labels, groups=groups)
    prepared = prepare(source, "classification", splitting(val_size=0, split_seed=seed))
    test = prepared.rows["test"]
    is_even = abs(len(test) - 120) <= 12 and abs(labels[test].mean() - labels.mean()) < 0.11
    assert is_even == (seed % 2 == 1) == (prepared.division.notes == [])
    assert is_even or "there are only 3, of up to" in prepared.division.notes[0]


def test_an_autoencoder_and_a_classifier_share_their_split():
    by_task = [prepare(builtin.digits(), task, splitting()).fingerprints for task in ("other", "classification")]
    assert by_task[0]["split"] == by_task[1]["split"]


def test_a_large_dataset_with_targets_is_not_read_before_training():
    Counted.reads = 0
    source = dataset(Counted(200_000), "classification", val=Counted(100, first=200_000), workers=0)
    prepared = prepare(source, "classification", splitting())
    assert Counted.reads < 700
    assert [len(rows) for rows in prepared.rows.values()] == [160_000, 100, 40_000]
    assert np.array_equal(prepared.targets.values, np.arange(200_100) % 2)


def test_targets_that_differ_from_the_samples_labels_are_not_used(monkeypatch):
    monkeypatch.setattr(scan, "READ_WHOLE", 100)
    relabelled = Counted(400)
    relabelled.targets = 1 - relabelled.targets
    assert np.array_equal(dataset(relabelled, "classification", workers=0).targets.values, np.arange(400) % 2)


def test_copies_in_a_dataset_that_was_not_read_whole_stop_the_run_before_any_score(large):
    data = save("dataset", {"": coin_flips(np.random.default_rng(0), copies=2)})
    assert "data.read_all=true" in error_of(train, data)
    assert result(Path("outputs/run"))["metrics"] == {}
    assert_chance(train(f"{data} {MEMORISE} data.read_all=true"), copies=2)
    data = save("dataset", {"": coin_flips(np.random.default_rng(0))})
    train(f"{data} trainer.epochs=1", "resumed")
    resumed, unbroken = checkpoint(train(data, "resumed")), checkpoint(train(data, "unbroken"))
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=0)


@pytest.fixture
def large(monkeypatch):
    """Datasets of over 100 samples count as large."""
    monkeypatch.setattr(scan, "READ_WHOLE", 100), monkeypatch.setattr(scan, "SAMPLED", 4)


def test_a_large_dataset_that_has_grown_is_read_whole_before_its_parent_counts(large):
    inputs, labels = coin_flips(np.random.default_rng(0), count=600)
    data = save("dataset", {"": (inputs[:500], labels[:500])})
    parent, brief = train(f"{data} {MEMORISE}", "parent"), train(f"{data} trainer.max_batches=1", "brief")
    command(f"train resume={parent} trust=stored.Stored trainer.epochs=13")
    save("dataset", {"": (inputs, labels)})
    assert "Add data.read_all=true" in error_of(train, f"{data} init_from={parent}")
    assert "Train both runs" in error_of(train, f"{data} init_from={brief} data.read_all=true")
    assert_chance(train(f"{data} {MEMORISE} init_from={parent} data.read_all=true"), copies=1)


def test_copies_in_a_large_dataset_are_found_behind_its_random_transforms(large):
    write("labelled.py", "import samples\nclass Pairs(samples.Pairs): targets = [0, 1] * 60")
    options = f"{NOISY} data.workers=0 +data.test={{_target_:samples.Pairs,noise:0,count:20}}"
    assert "copies of training samples" in error_of(train, options.replace("samples.", "labelled.", 2))


def test_photos_that_were_added_to_and_resized_are_known_by_their_files():
    inputs, labels = coin_flips(np.random.default_rng(0), 100)
    data = save("images", {"": (inputs, labels)}) + " model=cnn model.channels=[4]"
    parent = train(data, "parent")
    Image.fromarray(inputs[0].T).save("coins/h/new.png")
    same_size = result(train(f"{data} init_from={parent}", "same"))["samples"]
    resized = train(f"{data} data.size=12 init_from={parent} init_layers=[blocks]")
    assert result(resized)["samples"] == same_size != result(train(data, "alone"))["samples"]


def test_copies_stay_together_under_any_id_and_with_many_annotations():
    generator = np.random.default_rng(0)
    items = np.arange(60).repeat(12)
    values, records = generator.normal(size=(60, 3)), generator.permutation(10**5)
    lines = [f"{records[row]},{','.join(map(str, values[i]))},{generator.integers(2)}" for row, i in enumerate(items)]
    write("votes.csv", "\n".join(["record,a,b,c,vote", *lines]))
    rows = prepare(table("votes.csv", "vote"), "classification", splitting()).rows
    assert sum(len(set(items[part])) for part in rows.values()) == 60


def test_a_parent_whose_columns_have_other_names_is_refused():
    data = make_table()
    parent = train(data, "parent")
    write("plants.csv", Path("plants.csv").read_text().replace("width", "breadth"))
    assert "lacks: width" in error_of(train, f"{data} init_from={parent}")
