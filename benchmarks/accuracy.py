"""The accuracy that the defaults and the named experiments reach."""

import os
import sys
import warnings
from pathlib import Path
from statistics import mean

from measure import ROOT, main, results, row, train

TABLES = {
    "penguins.csv": "species",
    "titanic.csv": "Survived",
    "winequality-red.csv": "quality",
    "Pumpkin_Seeds_Dataset.csv": "Class",
}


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


def fashion(arguments):
    """Three seeds."""
    row("fashion_cnn", *scores("experiment=fashion_cnn", "seed=0,1,2"))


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


def tables(arguments):
    """Five folds of each file in --tables. scikit-learn gets the same folds, and our validation rows too."""
    sys.path.insert(0, str(ROOT / "src"))
    import numpy as np
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier

    from plainloop.base.settings import Splitting
    from plainloop.data.pipeline.prepare import prepare
    from plainloop.data.table import table

    warnings.simplefilter("ignore")
    row("table", "plainloop", "logistic regression", "MLPClassifier")
    for name, target in TABLES.items():
        path, theirs = os.path.abspath(f"{arguments.tables}/{name}"), []
        for fold in range(5):
            data = prepare(table(path, target), "classification", Splitting(None, None, 0, 5, fold, True))
            x, y = (data.inputs - data.spec.mean) / data.spec.std, data.targets.values
            seen, held_out = np.r_[data.rows["train"], data.rows["val"]], data.rows["test"]
            models = LogisticRegression(max_iter=1000), MLPClassifier(random_state=0)
            theirs.append([100 * model.fit(x[seen], y[seen]).score(x[held_out], y[held_out]) for model in models])
        ours = scores("data=table", f"data.path={path}", f"data.target={target}", "data.fold=range(5)")[0]
        row(name, ours, *np.mean(theirs, axis=0).tolist())


if __name__ == "__main__":
    main(
        {part.__name__: part for part in (mnist, fashion, precision, photos, tables)}, photos="photos", tables="tables"
    )
