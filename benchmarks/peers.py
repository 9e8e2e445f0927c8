"""What a researcher would run instead of plainloop. Prints a JSON line.

The work, unless an option changes it: Fashion-MNIST, 55,000 training and 5,000 validation images, batches of 128,
SGD with momentum 0.9, a validation pass and a checkpoint each epoch, and one test pass.

textbook   the tutorial loop: a torchvision dataset, ToTensor and a DataLoader
tuned      the same loop over normalised float32 tensors on the device, indexed by a permutation; on CUDA, with a
           fused optimizer and no wait for the GPU
lightning  Lightning's Trainer, on the textbook's data pipeline
ignite     Ignite's supervised trainer, on the textbook's data pipeline
lightning-tensors  Lightning's Trainer, on the tuned loop's tensors
folder     the tutorial loop over an ImageFolder, with crop and flip
dataset    the tutorial loop over a Dataset that computes each sample
recipe     the one-epoch MNIST recipe of tuomaso/train_mnist_fast, on tensors
"""

import argparse
import json
import os
import tempfile
import time
from contextlib import nullcontext

import numpy as np
import torch
from networks import NETWORKS, Computed
from torch.nn.functional import cross_entropy, pad
from torch.utils.data import DataLoader, Subset, random_split
from torchvision import datasets, transforms

MEAN, STD = 0.2860, 0.3530


def loaders(args):
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    train, val = random_split(datasets.FashionMNIST(args.root, transform=prepare), [55_000, 5_000])
    test = datasets.FashionMNIST(args.root, train=False, transform=prepare)
    return DataLoader(train, args.batch, shuffle=True), DataLoader(val, args.batch), DataLoader(test, args.batch)


class Slices:
    def __init__(self, x, y, args, train=False):
        self.x, self.y, self.batch = x.to(args.device), y.to(args.device), args.batch
        self.train, self.augment = train, train and args.augment

    def __len__(self):
        return -(-len(self.y) // self.batch)

    def __iter__(self):
        order = (torch.randperm if self.train else torch.arange)(len(self.y), device=self.y.device)
        for rows in order.split(self.batch):
            yield crop_and_flip(self.x[rows]) if self.augment else self.x[rows], self.y[rows]


def crop_and_flip(x):
    count, side = len(x), x.shape[-1]
    top, left = torch.randint(9, (2, count), device=x.device)
    x = pad(x, [4] * 4).unfold(2, side, 1).unfold(3, side, 1)[torch.arange(count, device=x.device), :, top, left]
    return torch.where(torch.rand(count, 1, 1, 1, device=x.device) < 0.5, x.flip(-1), x)


def read_table(path):
    """Standardised columns, split as plainloop splits them: 20% for the test, and 15% of the rest for validation."""
    import pandas

    frame = pandas.read_csv(path).sample(frac=1)
    y = torch.tensor(frame.pop("label").to_numpy())
    x = torch.tensor(frame.to_numpy(np.float32))
    ends = [int(0.68 * len(y)), int(0.8 * len(y))]
    x = (x - x[: ends[0]].mean(0)) / x[: ends[0]].std(0)
    return list(zip(x.tensor_split(ends), y.tensor_split(ends)))


def tensors(args):
    if args.table:
        parts = read_table(args.table)
    elif args.arrays:
        archive = {name: torch.from_numpy(array) for name, array in np.load(args.arrays).items()}
        mean, std = archive["x_train"].float().mean(), archive["x_train"].float().std()
        parts = [((archive[f"x_{s}"] - mean) / std, archive[f"y_{s}"]) for s in ("train", "val", "test")]
    else:
        source = datasets.MNIST if args.peer == "recipe" else datasets.FashionMNIST
        mean, std = (0.1307, 0.3081) if args.peer == "recipe" else (MEAN, STD)
        both = source(args.root), source(args.root, train=False)
        (x, y), test = (((part.data[:, None] / 255 - mean) / std, part.targets) for part in both)
        count = 60_000 if args.peer == "recipe" else 55_000
        parts = (x[:count], y[:count]), (x[count:], y[count:]), test
    return [Slices(*part, args, train=i == 0) for i, part in enumerate(parts)]


def image_folder(args):
    fit = [transforms.Resize(32), transforms.CenterCrop(32)]
    augment = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
    finish = [transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    train, val = (
        datasets.ImageFolder(args.root, transforms.Compose(s)) for s in (fit + augment + finish, fit + finish)
    )
    order, held_out = torch.randperm(len(train)).tolist(), len(train) // 10
    options = {"batch_size": args.batch, "num_workers": args.workers, "persistent_workers": args.workers > 0}
    val = DataLoader(Subset(val, order[:held_out]), **options)
    return DataLoader(Subset(train, order[held_out:]), shuffle=True, **options), val, val


def computed(args):
    options = {"batch_size": args.batch, "num_workers": args.workers, "persistent_workers": args.workers > 0}
    val = DataLoader(Computed(args.samples, args.samples // 10), **options)
    return DataLoader(Computed(0, args.samples), shuffle=True, **options), val, val


@torch.no_grad()
def accuracy(model, batches, args):
    model.eval()
    hits = [model(x.to(args.device)).argmax(1) == y.to(args.device) for x, y in batches]
    return torch.cat(hits).float().mean().item()


def autocast(args):
    return torch.autocast(args.device, torch.bfloat16) if args.precision == "bf16" else nullcontext()


def end_epoch(model, optimizer, data, folder, args):
    accuracy(model, data[1], args)
    torch.save([model.state_dict(), optimizer.state_dict()], f"{folder}/last.pt")


def by_hand(model, optimizer, data, folder, args):
    """Returns the seconds of each epoch."""
    seconds = []
    for _ in range(args.epochs):
        start = time.perf_counter()
        model.train()
        losses = []
        for x, y in data[0]:
            with autocast(args):
                loss = cross_entropy(model(x.to(args.device)), y.to(args.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach() if args.peer == "tuned" else loss.item())  # item() waits for a GPU
        end_epoch(model, optimizer, data, folder, args)
        seconds.append(time.perf_counter() - start)
    return seconds


def one_cycle(model, _, data, folder, args):
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.7, 0.9))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, len(data[0]), cycle_momentum=False)
    for x, y in data[0]:
        optimizer.zero_grad()
        cross_entropy(model(x), y).backward()
        optimizer.step()
        schedule.step()
    model[0].weight.sum().item()  # waits for a GPU


def with_lightning(model, optimizer, data, folder, args):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = model

        def training_step(self, batch, _):
            loss = cross_entropy(self.net(batch[0]), batch[1])
            self.log("train/loss", loss)
            return loss

        def validation_step(self, batch, _):
            self.log("val/accuracy", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

        def configure_optimizers(self):
            return optimizer

    options = {"enable_progress_bar": False, "num_sanity_val_steps": 0, "accelerator": args.device, "devices": 1}
    options["precision"] = "bf16-mixed" if args.precision == "bf16" else 32
    lightning.Trainer(max_epochs=args.epochs, default_root_dir=folder, **options).fit(Module(), data[0], data[1])
    model.to(args.device)


def with_ignite(model, optimizer, data, folder, args):
    from ignite.engine import Events, create_supervised_trainer

    trainer = create_supervised_trainer(model, optimizer, cross_entropy, device=args.device)
    trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: end_epoch(model, optimizer, data, folder, args))
    trainer.run(data[0], max_epochs=args.epochs)


PEERS = {
    "textbook": (loaders, by_hand),
    "tuned": (tensors, by_hand),
    "lightning": (loaders, with_lightning),
    "ignite": (loaders, with_ignite),
    "lightning-tensors": (tensors, with_lightning),
    "folder": (image_folder, by_hand),
    "dataset": (computed, by_hand),
    "recipe": (tensors, one_cycle),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("--root", default=os.environ.get("PLAINLOOP_DATA"), help="holds the unpacked data sets")
    parser.add_argument("--arrays", help="an .npz file with x_train, y_train and so on, in place of Fashion-MNIST")
    parser.add_argument("--table", help="a CSV file of numbers with the column `label`, in place of Fashion-MNIST")
    parser.add_argument("--model", default="mlp", choices=NETWORKS)
    options = {"epochs": 10, "batch": 128, "runs": 1, "first-run": 0, "threads": 0, "workers": 0, "augment": 0}
    for name, default in (options | {"samples": 0, "device": "cpu", "precision": "fp32", "optimizer": "sgd"}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    if args.threads:
        torch.set_num_threads(args.threads)
    if args.peer.startswith(("lightning", "ignite")):
        __import__("ignite.engine" if args.peer == "ignite" else "lightning")  # an import is no part of an epoch
    load, train = PEERS[args.peer]
    for run in range(args.first_run, args.first_run + args.runs):
        torch.manual_seed(run)
        began = time.perf_counter()
        data, model = load(args), NETWORKS[args.model]().to(args.device)
        fused = True if args.peer == "tuned" and args.device == "cuda" else None
        optimizer = torch.optim.SGD(model.parameters(), 0.01 * (1 + run / 4), momentum=0.9, fused=fused)
        if args.optimizer == "adam":
            optimizer = torch.optim.Adam(model.parameters(), fused=fused)
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            epochs = train(model, optimizer, data, folder, args)
        seconds = (time.perf_counter() - start) / args.epochs
        line = {"epoch_seconds": seconds, "epochs": epochs, "accuracy": accuracy(model, data[2], args)}
        print(json.dumps(line | {"seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main()
