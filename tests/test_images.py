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
    assert images.decode(Path(name), (3, 16, 16)) == pytest.approx(np.asarray(picture(), int).transpose(2, 0, 1), abs=3)


def test_the_cache_is_reused_until_a_file_changes(monkeypatch):
    make_photos()
    Path("photos/red/p0_0.png").rename("photos/red/p0_0.PNG")
    for junk in ("photos/.DS_Store", "photos/red/._a.png", "photos/red/Thumbs.db", "photos/__MACOSX/red/a.png"):
        write(junk, "junk")
    first = images.images("photos", 8)
    assert first.inputs.shape == (42, 3, 8, 8) and first.classes == ["blue", "green", "red"]
    with monkeypatch.context() as patch:
        patch.setattr(images, "decode", None)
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
    options += " model.input_size=32 data.batch_size=8 trainer.epochs=3"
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
