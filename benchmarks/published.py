"""Time to a published result: plainloop's recipe against the published one, in one run.

Our training seconds include validation and checkpoints. The peers' do not.
"""

import json
import sys
from pathlib import Path
from statistics import mean, median

import torch
from measure import ROOT, epoch_seconds, main, peer, result, row, run, train
from torch.utils.flop_counter import FlopCounterMode

from plainloop.models.whitened_cnn import WhitenedCNN
from plainloop.runs.files import read_config

RESNET_STEPS = 64_000  # of 128 images, in He et al. (2015)
GPT = ["--config-dir", ROOT / "examples/gpt/conf", "experiment=shakespeare"]


def trained(metric, *overrides):
    """Its score, its training seconds, and its folder."""
    _, folder = train(*overrides)
    return result(folder)["metrics"][metric], sum(epoch_seconds(folder)), folder


def report(name, scores, seconds, peer_seconds=None):
    cells = [name, "mean", mean(scores), *scores, "seconds", mean(seconds)]
    if peer_seconds:
        cells += ["peer", mean(peer_seconds), "ratio", mean(peer_seconds) / mean(seconds)]
    row(*cells)


def mnist(arguments):
    """Five seeds of mnist_fast, each followed by the published one-epoch recipe in plain PyTorch."""
    runs, peer_runs = [], []
    for seed in range(5):
        runs.append(trained("test/accuracy", "experiment=mnist_fast", f"seed={seed}"))
        _, (line,) = peer("recipe", "--model", "recipe", "--batch", 256, "--epochs", 1, "--first-run", seed)
        peer_runs.append(line)
    scores, seconds, _ = zip(*runs)
    report("mnist_fast", scores, seconds, [line["epoch_seconds"] for line in peer_runs])
    row("the published recipe's accuracy", mean(line["accuracy"] for line in peer_runs))


def cifar10(arguments):
    """cifar10_fast. Before each seed, 120 steps of ResNet-20's recipe are timed and scaled up."""
    data = ["data=cifar10", f"device={arguments.device}"]
    if arguments.cifar:
        data = ["data=arrays", f"data.path={Path(arguments.cifar).absolute()}", f"device={arguments.device}"]
    resnet = ["model=resnet", "augment=crop_flip", "data.batch_size=128", "optimizer.weight_decay=1e-4"]
    timed = ["data.val_size=0", "trainer.test=false", "trainer.max_steps=140", "trainer.val_every_steps=20"]
    scores, seconds, peer_seconds = [], [], []
    for seed in range(arguments.seeds):
        _, folder = train(*data, *resnet, *timed)
        peer_seconds.append(median(epoch_seconds(folder)[1:]) / 20 * RESNET_STEPS)
        score, own_seconds, folder = trained("test/accuracy", "experiment=cifar10_fast", *data, f"seed={seed}")
        scores.append(score)
        seconds.append(own_seconds)
        row(seed, score, own_seconds, "ResNet-20", peer_seconds[-1])
    report("cifar10_fast", scores, seconds, peer_seconds)
    row("training PFLOPs", training_flops(folder) / 1e15)


def training_flops(folder):
    """Of the convolutions and products, forward and backward."""
    model = WhitenedCNN((3, 32, 32), 10, read_config(folder)["model"]["width"])
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(2, 3, 32, 32)).sum().backward()
    facts = result(folder)
    return counter.get_total_flops() / 2 * facts["samples"]["train"] * facts["epochs"]


def fashion(arguments):
    """fashion_cnn."""
    runs = [trained("test/accuracy", "experiment=fashion_cnn", f"seed={seed}") for seed in range(arguments.seeds)]
    scores, seconds, _ = zip(*runs)
    report("fashion_cnn", scores, seconds)


def shakespeare(arguments):
    """Five seeds of examples/gpt, with nanoGPT's CPU recipe before and after them. Then ours, given as long as that."""
    text = Path(arguments.text).absolute()

    def nanogpt():
        line = json.loads(run(sys.executable, ROOT / "benchmarks/gpt_peer.py", text).output.splitlines()[-1])
        row("nanoGPT", line["val_loss"], "seconds", line["seconds"])
        return line["seconds"]

    before = nanogpt()
    runs = [trained("val/loss", *GPT, f"data.path={text}", f"seed={seed}") for seed in range(5)]
    scores, seconds, _ = zip(*runs)
    report("shakespeare", scores, seconds, [before, nanogpt()])
    score, own_seconds, _ = trained("val/loss", *GPT[:2], "experiment=shakespeare_long", f"data.path={text}")
    row("shakespeare_long", score, "seconds", own_seconds)


def muon(arguments):
    """Validation accuracy on Fashion-MNIST after equal training time, with each optimizer's defaults; one seed."""
    steps = {"mlp": 1000, "cnn": 400, "resnet": 100}  # Muon's. Adam gets as many as fit in the same time
    work = ["data=fashion_mnist", "trainer.test=false", "trainer.val_every_steps=1000000", "data.val_size=4000"]
    row("model", "schedule", "Muon", "steps", "seconds", "Adam", "steps", "seconds")
    for model, muon_steps in steps.items():
        step_seconds = {}
        stretch = muon_steps // 10
        for optimizer in ("muon", "adam"):
            timed = ["data.val_size=0", f"trainer.max_steps={3 * stretch}", f"trainer.val_every_steps={stretch}"]
            _, folder = train(*work[:2], f"model={model}", f"optimizer={optimizer}", *timed)
            step_seconds[optimizer] = min(epoch_seconds(folder)) / stretch
        counts = {"muon": muon_steps, "adam": round(muon_steps * step_seconds["muon"] / step_seconds["adam"])}
        for scheduler in ("none", "linear"):
            cells = []
            for optimizer, count in counts.items():
                options = [f"optimizer={optimizer}", f"scheduler={scheduler}", f"trainer.max_steps={count}"]
                score, seconds, _ = trained("val/accuracy", *work, f"model={model}", *options)
                cells += [score, count, seconds]
            row(model, scheduler, *cells)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mnist, cifar10, fashion, shakespeare, muon)}
    main(parts, seeds=3, cifar="", text="shakespeare.txt", device="cpu")
