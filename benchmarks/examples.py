"""What the loops in examples/ achieve, over five seeds. Their settings were chosen on validation."""

from statistics import mean, stdev

from measure import ROOT, main, result, results, row, train


def report(name, *overrides, metrics=("test/accuracy", "test/loss")):
    _, folder = train("-m", "seed=range(5)", "logger=none", *overrides)
    for metric in metrics:
        values = [run["metrics"][metric] for run in results(folder)]
        row(name, metric, "mean", mean(values), "std", stdev(values))
    return folder


def example(name):
    return ["--config-dir", ROOT / "examples" / name / "conf"]


def sam(arguments):
    """The default MLP on Fashion-MNIST."""
    work = ["data=fashion_mnist", "scheduler=cosine", "optimizer.lr=0.05", "trainer.epochs=25"]
    report("plain", *work)
    report("SAM", *example("sam"), "loop=sam", *work)


def distillation(arguments):
    """The default MLP on MNIST, taught by a small CNN."""
    recipe = ["model=fast_cnn", "optimizer=adam", "optimizer.lr=0.005", "scheduler=one_cycle", "trainer.epochs=3"]
    _, teacher = train("data=mnist", *recipe)
    row("teacher", "test/accuracy", result(teacher)["metrics"]["test/accuracy"])
    work = ["data=mnist", "scheduler=cosine", "trainer.epochs=8"]
    report("plain", *work)
    report("distilled", *example("distillation"), "loop=distillation", f"loop.teacher={teacher}", *work)


def gan(arguments):
    """The digits: the energy distance to the validation images, after one epoch and at the best of 100."""
    report("one epoch", *example("gan"), "experiment=gan", "trainer.epochs=1", metrics=["val/distance"])
    report("trained", *example("gan"), "experiment=gan", metrics=["val/distance"])


if __name__ == "__main__":
    main({part.__name__: part for part in (sam, distillation, gan)})
