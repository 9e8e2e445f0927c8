"""A target for each token or pixel, and data with no labels."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    MAIN,
    TEXTBOOK,
    command,
    error_of,
    finish,
    make_photos,
    make_table,
    own_loop,
    read_csv,
    result,
    torchrun,
    train,
    weights,
    write,
)
from samples import Sentences
from sklearn import metrics
from torch.nn.functional import cross_entropy

import plainloop
from plainloop.data.augment import Augment
from plainloop.data.spec import Spec

SEGMENT = (
    "data=arrays data.path=a.npz model._target_=samples.Segmenter optimizer=adam optimizer.lr=0.2 data.batch_size=8"
)
TAG = "model._target_=samples.Tagger optimizer=adam optimizer.lr=0.1 data.batch_size=8"
TRUST = "trust=[samples.Segmenter,samples.Tagger,samples.Sentences,samples.padded,sklearn.metrics.log_loss,own.f1]"


def make_masks(change=lambda masks: masks):
    """A pixel's class is its brightest channel, and the last ten images are the test split."""
    images = np.random.default_rng(0).integers(0, 256, (70, 3, 6, 9), np.uint8)
    masks = change(images.argmax(1).astype(np.uint8))
    np.savez("a.npz", x_train=images[:60], y_train=masks[:60], x_test=images[60:], y_test=masks[60:])
    np.savez("test.npz", x=images[60:], y=masks[60:])
    return images[60:], masks[60:]


def test_pixels_are_scored_as_scikit_learn_scores_them_by_train_evaluate_predict_and_export():
    images, masks = make_masks(lambda masks: np.where(np.arange(9) < np.arange(70)[:, None, None] % 7, 255, masks))
    write(
        "own.py",
        "from sklearn.metrics import f1_score\nf1 = lambda logits, y: f1_score(y, logits.argmax(1), average='macro')",
    )
    run = train(f"{SEGMENT} +loss.ignore_index=255 +metrics.f1._target_=own.f1 loss.weight=balanced trainer.epochs=1")
    trained = plainloop.load(run, [TRUST])
    counted, guesses = masks != 255, trained.predict(images)["prediction"]
    truth, guessed = masks[counted], guesses[counted]
    logits = trained.pipeline.logits(torch.tensor(images))
    expected = {
        "loss": cross_entropy(logits, torch.tensor(masks).long(), ignore_index=255).item(),
        "accuracy": metrics.accuracy_score(truth, guessed),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, guessed),
        "iou": metrics.jaccard_score(truth, guessed, average="macro"),
        "f1": metrics.f1_score(truth, guessed, average="macro"),
    }
    assert 0.7 < expected["accuracy"] < 1
    assert {name: result(run)["metrics"][f"test/{name}"] for name in expected} == pytest.approx(expected)

    command(f"evaluate run={run} {TRUST}"), command(f"evaluate run={run} input=test.npz {TRUST}")
    assert json.loads((run / "evaluation.json").read_text())["test/iou"] == result(run)["metrics"]["test/iou"]
    assert json.loads((run / "evaluation-test.json").read_text())["input/iou"] == pytest.approx(expected["iou"])
    command(f"predict run={run} input=test.npz output=out.csv {TRUST}")
    assert read_csv("out.csv")[3]["prediction"].split() == [str(label) for label in guesses[3].ravel()]
    command(f"export run={run} onnx=false {TRUST}")
    exported = torch.export.load(run / "export/model.pt2").module()(torch.tensor(images).float())
    torch.testing.assert_close(exported, logits.softmax(1))


@pytest.mark.parametrize(
    ("options", "change", "metric", "good"),
    [
        ("", lambda masks: masks[..., None], "iou", lambda value: value > 0.9),
        (
            "loss=mse loss._target_=torch.nn.BCEWithLogitsLoss +model.channels=1",
            lambda m: m == 0,
            "accuracy",
            lambda v: v > 0.85,
        ),
        ("loss=mse +model.channels=1", lambda masks: 100.0 * (masks[:, None] == 0), "rmse", lambda value: value < 35),
    ],
)
def test_a_model_learns_masks_that_are_cropped_and_flipped(options, change, metric, good):
    make_masks(change)
    run = train(f"{SEGMENT} {options} augment=crop_flip augment.crop_padding=1 trainer.epochs=8 scheduler=cosine")
    assert good(result(run)["metrics"][f"test/{metric}"])
    assert f"input/{metric}" in command(
        f"evaluate run={run} input=test.npz {TRUST} trust=[samples.Segmenter,torch.nn.BCEWithLogitsLoss]"
    )


@pytest.mark.parametrize(("task", "fill"), [("classification", -100), ("other", 0), ("multilabel", 0)])
def test_a_mask_moves_with_its_image(task, fill):
    images = torch.randint(1, 200, (50, 1, 5, 7), generator=torch.Generator().manual_seed(0))
    masks = images.flatten(1) if task == "multilabel" else images[:, 0]
    spec = Spec(task, [1, 5, 7], "uint8", 200, target_shape=[5, 7])
    moved, moved_masks = Augment(spec, crop_padding=2, flip=0.5)(images, masks)
    assert not moved.equal(images) and moved_masks.equal(moved.where(moved > 0, fill).reshape(masks.shape))
    moved, moved_masks = Augment(spec, crop_padding=2, reflect=True)(images, masks)
    assert not moved.equal(images) and moved_masks.equal(moved.reshape(masks.shape))


def test_masks_that_cannot_follow_their_images_are_refused():
    make_masks(lambda masks: masks[:, ::2])
    assert "cannot move targets of shape (3, 9)" in error_of(train, f"{SEGMENT} augment=flip")
    make_masks()
    assert "can be averaged" in error_of(train, f"{SEGMENT} augment=mixup")


def test_tokens_take_the_classes_first_or_last_and_an_ambiguous_shape_is_asked_about():
    tokens = np.random.default_rng(0).integers(0, 50, (100, 5))
    options = f"data=arrays data.path=a.npz data.tokens=true {TAG}"
    np.savez("a.npz", x=tokens, y=tokens % 3)
    last, first = train(options, "last"), train(f"{options} +model.classes_first=true", "first")
    torch.testing.assert_close(weights(last), weights(first))
    assert plainloop.load(last, [TRUST]).predict([[3, 4, 8]])["prediction"].tolist() == [[0, 1, 2]]
    np.savez("a.npz", x=tokens, y=tokens % 5)
    assert "+loss.class_dim=-1" in error_of(train, options)
    assert result(train(f"{options} +loss.class_dim=-1 trainer.epochs=5"))["metrics"]["test/accuracy"] > 0.95


def test_padded_sequences_from_a_dataset_score_alike_on_two_ranks():
    options = f"data=dataset +data.train._target_=samples.Sentences data.workers=0 {TAG} optimizer.lr=0"
    options += " +data.collate={_target_:samples.padded,_partial_:true} loss.weight=balanced"
    run = train(options)
    finish(torchrun(options, "two"))
    scores = [{k: v for k, v in result(r)["metrics"].items() if "train" not in k} for r in (run, Path("outputs/two"))]
    assert scores[0] == scores[1] and 0.1 < scores[0]["val/accuracy"] < 0.6
    trained = train(f"{options} optimizer.lr=0.1 trainer.epochs=4", "trained")
    assert result(trained)["metrics"]["test/iou"] > 0.9
    assert len(plainloop.load(trained, [TRUST]).predict(Sentences())["prediction"]) == 80


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_scoring_tokens_takes_the_memory_of_a_batch_not_of_the_split():
    """The split's logits would take 2 GB."""
    tokens = np.random.default_rng(0).integers(0, 50, (1020, 64))
    np.savez("a.npz", x=tokens, y=tokens * 160)
    program = "import re, runpy, sys; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__'); "
    program += "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    options = f"data=arrays data.path=a.npz data.tokens=true {TAG} data.val_size=1000 data.test_size=0 trainer.epochs=1"
    line = [sys.executable, "-c", program, MAIN[1], *options.split(), "logger=none", "device=cpu"]
    assert int(subprocess.check_output(line, text=True).split()[-1]) < 1_600_000


def unlabelled_sources():
    values = np.random.default_rng(0).normal(size=(60, 4))
    np.savez("a.npz", x=values), np.save("a.npy", values), make_table(), make_photos()
    write(
        "own.py",
        "import numpy as np\nfrom plainloop.data.source import Source\n"
        "source = lambda: Source(np.load('a.npy'))\ndataset = lambda: list(np.load('a.npy'))",
    )
    return {
        "npz": ("data=arrays data.path=a.npz", 60),
        "npy": ("data=arrays data.path=a.npy", 60),
        "table": ("data=table data.path=plants.csv data.target=null", 200),
        "images": ("data=images data.path=photos/red data.size=4", 14),
        "dataset": ("data=dataset +data.train._target_=own.dataset data.workers=0", 60),
        "source": ("data._target_=own.source", 60),
    }


@pytest.mark.parametrize("source", ["npz", "npy", "table", "images", "dataset", "source"])
@pytest.mark.draws
def test_data_with_no_labels(source):
    options, count = unlabelled_sources()[source]
    error_of(train, options)
    run = train(f"{options} loss._target_=samples.Shrink")
    assert sum(result(run)["samples"].values()) == count and result(run)["monitor"] == "val/loss"
    loop = TEXTBOOK.replace("criterion(model(inputs), targets)", "model(inputs).square().mean()")
    run = train(f"{options} loss=none {own_loop(loop.replace('run.validate(model)', 'pass'))}", "own")
    assert (result(run)["best_epoch"], result(run)["monitor"], list(result(run)["metrics"])) == (
        2,
        None,
        ["train/loss"],
    )
