"""The accuracy that the defaults and the named experiments reach."""

from pathlib import Path
from statistics import mean

from measure import main, results, row, train


def scores(*overrides):
    runs = results(train("-m", "logger=none", *overrides)[1])
    values = [100 * run["metrics"]["test/accuracy"] for run in runs]
    return (
        mean(values),
        " ".join(f"{value:.2f}" for value in values),
        f"{mean(run['seconds'] for run in runs):.0f} s a run",
    )


def mnist(arguments):
    """Five seeds of each published recipe."""
    for name in ("mnist_mlp", "mnist_mlp_dropout", "mnist_mlp_batchnorm"):
        row(name, *scores(f"experiment={name}", "seed=range(5)"))


def precision(arguments):
    """Five seeds at float32 and at bfloat16, which precision=auto picks for these where the hardware has it."""
    works = ["data=mnist trainer.epochs=5", "data=fashion_mnist trainer.epochs=5", "experiment=mnist_fast"]
    for work in [*works, "experiment=mnist_fast data=fashion_mnist"]:
        for kind in ("fp32", "bf16"):
            row(work, kind, *scores(*work.split(), f"device.precision={kind}", "seed=range(5)"))


def photos(arguments):
    """Five folds over --photos, with a frozen ResNet-18."""
    data = ["data=images", f"data.path={Path(arguments.photos).absolute()}", "data.fold=range(5)"]
    row("pretrained", *scores(*data, "model=pretrained", "model.name=timm/resnet18.a1_in1k"))


if __name__ == "__main__":
    main({part.__name__: part for part in (mnist, precision, photos)}, photos="photos")
