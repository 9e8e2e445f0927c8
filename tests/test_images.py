"""Image folders, and pretrained backbones."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TEXTBOOK, command, error_of, make_photos, own_loop, read_csv, result, train, weights, write
from PIL import Image

import plainloop
from plainloop.data import images
from plainloop.data.images.decoding import Pixels, decode
from plainloop.data.pipeline import stores
from plainloop.data.spec import Normalize, Spec
from plainloop.models.pretrained import Pretrained


def picture():
    pixels = np.full((16, 16, 3), 255, np.uint8)
    pixels[:8, :8] = 100
    return Image.fromarray(pixels)


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture().transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=100)


def transparent():
    return Image.fromarray(np.where(np.asarray(picture())[..., :1] == 255, 0, [100, 100, 100, 255]).astype(np.uint8))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("exif.jpg", rotated),
        ("cmyk.jpg", lambda path: picture().convert("CMYK").save(path, quality=100)),
        ("palette.gif", lambda path: picture().save(path)),
        ("grey.bmp", lambda path: picture().convert("L").save(path)),
        ("alpha.png", lambda path: transparent().save(path)),
        ("palette_alpha.png", lambda path: transparent().quantize(2).save(path)),
        ("16bit.png", lambda path: Image.fromarray(np.asarray(picture())[..., 0] * np.uint16(257)).save(path)),
        ("16bit.tif", lambda path: Image.fromarray(np.asarray(picture())[..., 0] * np.uint16(257)).save(path)),
    ],
)
def test_files_decode_as_a_viewer_shows_them(name, save):
    save(name)
    assert decode(Path(name), Pixels((3, 16, 16))) == pytest.approx(
        np.asarray(picture(), int).transpose(2, 0, 1), abs=3
    )


def test_the_cache_is_reused_until_a_file_changes(monkeypatch):
    make_photos()
    Path("photos/red/p0_0.png").rename("photos/red/p0_0.PNG")
    for junk in ("photos/.DS_Store", "photos/red/._a.png", "photos/red/Thumbs.db", "photos/__MACOSX/red/a.png"):
        write(junk, "junk")
    first = images.images("photos", 8)
    assert first.inputs.shape == (42, 3, 8, 8) and first.classes == ["blue", "green", "red"]
    with monkeypatch.context() as patch:
        patch.setattr(images.decoding, "decode", None)
        patch.setattr(stores, "IN_MEMORY_BYTES", 0)
        assert np.array_equal(images.images("photos", 8).inputs[np.array([5, 2])], first.inputs[[5, 2]])
    picture().save("photos/blue/p0_0.png")
    changed = images.images("photos", 8).inputs != first.inputs
    assert changed.any((1, 2, 3)).nonzero()[0].tolist() == [0] and len(list(Path("cache").rglob("*.npy"))) == 1


def test_unreadable_images_are_all_named_before_training():
    make_photos()
    write("photos/red/text.jpg", "no picture")
    Path("photos/blue/cut.png").write_bytes(Path("photos/blue/p0_0.png").read_bytes()[:400])
    message = error_of(train, "data=images data.path=photos")
    assert "red/text.jpg" in message and "blue/cut.png" in message and not Path("outputs/run").exists()


def test_given_splits_share_the_training_classes_and_overlap_is_reported():
    (
        make_photos("set/Train"),
        make_photos("set/valid", ["red"], 3, seed=1),
        make_photos("set/test", ["green"], 2, seed=2),
    )
    shutil.copy("set/Train/green/p0_0.png", "set/test/green/leaked.png")
    source = images.images("set", 8)
    assert [source.targets[source.given[name]].tolist() for name in ("val", "test")] == [[2] * 3, [1] * 3]
    assert "test/green/leaked.png" in (train("data=images data.path=set data.size=8") / "train.log").read_text()
    Path("set/valid/red").rename("set/valid/pink")
    assert "'pink' is not among the training classes" in error_of(train, "data=images data.path=set", "other")


def test_photos_through_train_evaluate_and_predict():
    make_photos(), make_photos("new", seed=1, count=2)
    run = train(r"""data=images data.path=photos data.size=8 "data.group='(\w+/p\d+)_'" trainer.epochs=9""")
    assert all(count % 2 == 0 for count in result(run)["samples"].values())
    assert "input/accuracy 1.0000" in command("evaluate run=outputs/run input=new")
    command("predict run=outputs/run input=new/red output=out.csv")
    assert [(row["file"], row["prediction"]) for row in read_csv("out.csv")] == [
        ("p0_0.png", "red"),
        ("p0_1.png", "red"),
    ]


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "squeezenet1_1", "timm/test_resnet.r160_in1k"])
def test_a_frozen_backbone_sees_its_own_normalisation_and_stays_frozen(name):
    from plainloop.models.pretrained import training_inputs

    spec = Spec("classification", [1, 32, 32], "uint8", 4, mean=[30.0], std=[70.0], white=255)
    model, seen = Pretrained(spec, name, 32, weights=False).train(), []
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    raw, before = torch.randint(256, (2, 1, 32, 32)), {k: v.clone() for k, v in model.state_dict().items()}
    assert model(Normalize(spec)(raw)).shape == (2, 4)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in training_inputs(name)[1:])
    torch.testing.assert_close(seen[0], (raw / 255 - mean) / std)
    torch.testing.assert_close(model.state_dict(), before)
    assert [key for key, p in model.named_parameters() if p.requires_grad] == ["head.weight", "head.bias"]


def test_a_frozen_backbone_runs_once_per_image_and_trains_the_same_head(monkeypatch):
    make_photos()
    options = "data=images data.path=photos model=pretrained model.name=timm/test_resnet.r160_in1k model.weights=false"
    options += " model.input_size=32 data.batch_size=8 trainer.epochs=3 device.precision=fp32"
    seen, features = [], Pretrained.features
    monkeypatch.setattr(Pretrained, "features", lambda self, x: seen.append(len(x)) or features(self, x))
    once = train(options)
    assert sum(seen) == 2 * 8 + 42  # the probe, then each photo
    own = "class Own(Pretrained):\n    def forward(self, images):\n        return self.head(self.features(images))"
    write("own.py", f"from plainloop.models.pretrained import Pretrained\n{own}")  # its forward needs the images
    each_epoch = train(f"{options} model._target_=own.Own", "each_epoch")
    torch.testing.assert_close(weights(once), weights(each_epoch), rtol=0, atol=1e-5)
    assert result(once)["metrics"] == pytest.approx(result(each_epoch)["metrics"], abs=1e-5)


def test_a_loop_that_changes_its_inputs_is_not_handed_features_in_silence():
    make_photos()
    options = "data=images data.path=photos model=pretrained model.name=timm/test_resnet.r160_in1k model.weights=false"
    options += " model.input_size=32 " + own_loop(TEXTBOOK.replace("model(inputs)", "model(inputs.flip(-1))"))
    assert "model.precompute=false" in error_of(train, options)
    assert result(train(f"{options} model.precompute=false"))["status"] == "finished"


def test_a_pretrained_run_takes_the_backbones_size_and_reloads_without_downloading(monkeypatch):
    from torchvision import models

    make_photos(count=4)
    options, stored = (
        "data=images data.path=photos model=pretrained model.name=squeezenet1_1",
        models.squeezenet1_1().state_dict(),
    )
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: stored)
    run = train(f"{options} trainer.epochs=1")
    assert weights(run)["backbone.features.0.weight"].equal(stored["features.0.weight"])
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", None)
    assert result(train(options))["epochs"] == 2 and plainloop.load(run).spec.input_shape == [3, 224, 224]
    assert "Did you mean resnet18?" in error_of(train, "model=pretrained model.name=resnet_18", "typo")


def save_bars(folder, upright, count=12, scale=lambda bars: (255 * bars).astype(np.uint8), suffix=".png", prefix=""):
    Path(folder).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(list(f"{folder}{upright}".encode()))
    for index in range(count):
        bars = random.uniform(0, 0.2, (8, 8))
        bars[3:5] += 0.8
        Image.fromarray(scale(bars.T if upright else bars)).save(Path(folder, f"{prefix}{index}{suffix}"))


@pytest.mark.parametrize(
    "layout",
    [
        "training_set/{} test_set/{}",
        "seg_train/seg_train/{} seg_test/seg_test/{}",
        "TrainImages/{} Evaluation/{} train_masks/{}",
        "{}/train {}/test",
        "{} test/{}",
    ],
)
def test_split_folders_under_other_names(layout):
    for folder in layout.split():
        save_bars("set/" + folder.format("flat"), upright=False, count=3)
        save_bars("set/" + folder.format("upright"), upright=True, count=3)
    source = images.images("set", 8)
    assert source.classes == ["flat", "upright"] and len(source.names) == 12
    assert {name for name in source.names if "est" in name or "Eval" in name} == {
        source.names[row] for row in source.given["test"]
    }


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("train test", "named as splits"),
        ("cars_train cars_test", "named as splits"),
        ("val/a val/b test/a test/b", "named as splits"),
        ("cats dogs test", "the folders test are named as splits"),
        ("all/train/a all/train/b", "if the class folders are inside it"),
        ("bus car train", None),
        ("invalid valid", None),
        ("beaker flask test_tube", None),
    ],
)
def test_split_folders_are_never_classes(folders, expected):
    for folder in folders.split():
        save_bars(f"set/{folder}", upright=False, count=2)
    if expected:
        assert expected in error_of(train, "data=images data.path=set")
    else:
        assert images.images("set", 8).classes == folders.split()


@pytest.mark.parametrize("cell", ["{}.png", "{}", "train/{}.png", "C:\\data\\set\\train\\{}.png", "./train/{}.PNG"])
def test_images_labelled_by_a_table(cell):
    save_bars("set/train", upright=False, prefix="1")
    save_bars("set/train", upright=True, prefix="2")
    save_bars("set/test", upright=True, prefix="1", count=3)  # the same names, without labels
    lines = [f"{label},{cell.format(f'{label}{index}')}" for label in (1, 2) for index in range(12)]
    write("set/train.csv", "\n".join(["label,file", *lines]))
    options = "data=images data.path=set data.size=8 trainer.epochs=10"
    assert "add data.labels=train.csv" in error_of(train, options)
    run = train(f"{options} data.labels=train.csv")
    assert sum(result(run)["samples"].values()) == 24
    assert "Left out 3 images without a label" in (run / "train.log").read_text()
    assert "input/accuracy 1.0000" in command(f"evaluate run={run} input=set/train.csv")
    assert plainloop.load(run).predict("set/test")["prediction"].tolist() == ["2"] * 3


def test_a_table_of_numbers_for_images_and_what_is_wrong_with_one():
    save_bars("set", upright=False, prefix="f")
    save_bars("set", upright=True, prefix="u")
    lines = [f"{letter}{index}.png,{angle},x" for letter, angle in [("f", 0.5), ("u", 90.5)] for index in range(12)]
    write("angles.csv", "\n".join(["file,angle,note", *lines]))
    options = "data=images data.path=set data.size=8 data.labels=angles.csv"
    assert "Beside the files it has angle, note" in error_of(train, options)
    assert "Add loss=mse" in error_of(train, f"{options} data.target=angle")
    run = train(f"{options} data.target=angle loss=mse trainer.epochs=30")
    assert result(run)["metrics"]["test/mae"] < 10
    save_bars("words/flat", upright=False, count=1)
    assert "Name each folder" in error_of(command, f"evaluate run={run} input=words")

    for line, expected in [("gone.png,1,x", "'gone.png' in data row 25"), ("f0.png,1,x", "is also in data row 1")]:
        write("angles.csv", "\n".join(["file,angle,note", *lines, line]))
        assert expected in error_of(train, f"{options} data.target=angle loss=mse", "other")
    write("angles.csv", "\n".join(lines))
    assert "Add data.header=false" in error_of(train, options, "other")


DEEP = {
    "dim 16 bits": (".png", lambda bars: (10 + 90 * bars).astype(np.uint16)),
    "large floats": (".tif", lambda bars: (400 + 3000 * bars).astype(np.float32)),
    "small floats": (".tif", lambda bars: (1e-4 * bars - 1e-5).astype(np.float32)),
    "32 bits": (".tif", lambda bars: (1e6 + 1e6 * bars).astype(np.int32)),
}


@pytest.mark.parametrize("kind", DEEP)
def test_deep_images_keep_their_values(kind):
    suffix, scale = DEEP[kind]
    save_bars("set/flat", upright=False, scale=scale, suffix=suffix)
    save_bars("set/upright", upright=True, scale=scale, suffix=suffix)
    first = f"set/flat/0{suffix}"
    assert np.array_equal(images.images("set", 8, channels=1).inputs[0, 0], np.asarray(Image.open(first)))
    run = train("data=images data.path=set data.size=8 trainer.epochs=10")
    assert "input/accuracy 1.0000" in command(f"evaluate run={run} input=set")

    save_bars("set/flat", upright=False, count=1, prefix="ordinary")
    assert "it has 8 bits" in error_of(command, f"predict run={run} input=set output=out.csv")
    mixed = images.images("set", 8)
    assert (mixed.inputs[0].min(), mixed.inputs[0].max()) == (0, 255) and "ordinary0.png has 8 bits" in mixed.notes[0]
