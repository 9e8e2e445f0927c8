"""What a researcher would run instead of plainloop. Prints a JSON line per run.

The work: Fashion-MNIST, 55,000 training and 5,000 validation images, batches of 128, SGD with momentum 0.9,
a validation pass and a checkpoint each epoch, and one test pass. It reads the unpacked files in $PLAINLOOP_DATA.

textbook   the tutorial loop: a torchvision dataset, ToTensor and a DataLoader
tuned      the same loop over normalised float32 tensors in memory, indexed by a permutation
lightning  Lightning's Trainer, on the textbook's data pipeline
ignite     Ignite's supervised trainer, on the textbook's data pipeline
folder     the tutorial loop over an ImageFolder, with crop and flip
"""

import argparse
import json
import os
import tempfile
import time

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Subset, random_split
from torchvision import datasets, transforms

MEAN, STD = 0.2860, 0.3530


def network(name, channels, side):
    if name == "mlp":
        layers = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)]
        return nn.Sequential(nn.Flatten(), *layers)
    widths, layers = [channels, *{"cnn": (32, 64), "small_cnn": (16, 32)}[name]], []
    for before, after in zip(widths, widths[1:]):
        layers += [
            nn.Conv2d(before, after, 3, padding=1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]
    head = [nn.Flatten(), nn.Linear(widths[-1] * (side // 4) ** 2, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*layers, *head)


def loaders(args):
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    train, val = random_split(datasets.FashionMNIST(args.root, transform=prepare), [55_000, 5_000])
    test = datasets.FashionMNIST(args.root, train=False, transform=prepare)
    return DataLoader(train, args.batch, shuffle=True), DataLoader(val, args.batch), DataLoader(test, args.batch)


class Slices:
    def __init__(self, x, y, batch, shuffle=False):
        self.x, self.y, self.batch, self.shuffle = x, y, batch, shuffle

    def __iter__(self):
        order = torch.randperm(len(self.y)) if self.shuffle else torch.arange(len(self.y))
        return ((self.x[rows], self.y[rows]) for rows in order.split(self.batch))


def tensors(args):
    def read(train):
        data = datasets.FashionMNIST(args.root, train=train)
        return (data.data[:, None] / 255 - MEAN) / STD, data.targets

    x, y = read(True)
    train, val = Slices(x[:55_000], y[:55_000], args.batch, True), Slices(x[55_000:], y[55_000:], args.batch)
    return train, val, Slices(*read(False), args.batch)


def image_folder(args):
    fit = [transforms.Resize(args.side), transforms.CenterCrop(args.side)]
    augment = [transforms.RandomCrop(args.side, padding=4), transforms.RandomHorizontalFlip()]
    finish = [transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    train, val = (
        datasets.ImageFolder(args.root, transforms.Compose(s)) for s in (fit + augment + finish, fit + finish)
    )
    order, held_out = torch.randperm(len(train)).tolist(), len(train) // 10
    options = {"batch_size": args.batch, "num_workers": args.workers, "persistent_workers": args.workers > 0}
    val = DataLoader(Subset(val, order[:held_out]), **options)
    return DataLoader(Subset(train, order[held_out:]), shuffle=True, **options), val, val


@torch.no_grad()
def accuracy(model, batches):
    model.eval()
    return torch.cat([model(x).argmax(1) == y for x, y in batches]).float().mean().item()


def end_epoch(model, optimizer, val, folder):
    accuracy(model, val)
    torch.save([model.state_dict(), optimizer.state_dict()], f"{folder}/last.pt")


def by_hand(model, optimizer, data, epochs, folder):
    for _ in range(epochs):
        model.train()
        losses = []
        for x, y in data[0]:
            loss = cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        end_epoch(model, optimizer, data[1], folder)


def with_lightning(model, optimizer, data, epochs, folder):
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

    quiet = {"enable_progress_bar": False, "num_sanity_val_steps": 0}
    lightning.Trainer(max_epochs=epochs, default_root_dir=folder, **quiet).fit(Module(), data[0], data[1])


def with_ignite(model, optimizer, data, epochs, folder):
    from ignite.engine import Events, create_supervised_trainer

    trainer = create_supervised_trainer(model, optimizer, cross_entropy)
    trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: end_epoch(model, optimizer, data[1], folder))
    trainer.run(data[0], max_epochs=epochs)


PEERS = {
    "textbook": (loaders, by_hand),
    "tuned": (tensors, by_hand),
    "lightning": (loaders, with_lightning),
    "ignite": (loaders, with_ignite),
    "folder": (image_folder, by_hand),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("--root", default=os.environ.get("PLAINLOOP_DATA"))
    parser.add_argument("--model", default="mlp", choices=["mlp", "cnn", "small_cnn"])
    numbers = {"epochs": 10, "batch": 128, "runs": 1, "first-run": 0, "threads": 0, "workers": 0, "side": 28}
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    if args.threads:
        torch.set_num_threads(args.threads)
    if args.peer in ("lightning", "ignite"):
        __import__({"ignite": "ignite.engine"}.get(args.peer, args.peer))  # an import is no part of an epoch
    load, train = PEERS[args.peer]
    for run in range(args.first_run, args.first_run + args.runs):
        torch.manual_seed(run)
        data, model = load(args), network(args.model, 3 if args.peer == "folder" else 1, args.side)
        optimizer = torch.optim.SGD(model.parameters(), 0.01 * (1 + run / 4), momentum=0.9)
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            train(model, optimizer, data, args.epochs, folder)
        seconds = (time.perf_counter() - start) / args.epochs
        print(json.dumps({"epoch_seconds": seconds, "accuracy": accuracy(model, data[2])}))


if __name__ == "__main__":
    main()
