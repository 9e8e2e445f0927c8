"""Datasets and a model for the tests to name in `_target_`."""

import os
import random
import signal
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset

from plainloop.models.mlp import MLP


class Pairs(Dataset):
    """Noisy under each of the three global generators."""

    classes = ("low", "high")

    def __init__(self, count=120, first=0, noise=0.1):
        self.count, self.first, self.noise = count, first, noise

    def __len__(self):
        return self.count

    def __getitem__(self, i):
        noise = self.noise * (random.random() + np.random.rand() + torch.rand(3))
        return torch.tensor([i % 2 * 2 - 1, (i + self.first) / 100, 0]) + noise, i % 2


class Dicts(Pairs):
    def __init__(self, count=120):
        super().__init__(count, noise=0)

    def __getitem__(self, i):
        x, y = super().__getitem__(i)
        return {"left": x[:1].double().numpy(), "right": x[1:], "label": y, "patient": f"p{i // 6}"}


class Stream(IterableDataset):
    def __iter__(self):
        return (Pairs()[i] for i in torch.randperm(100).tolist())


class Pictures(Dataset):
    """`kind` picks the target: a class, or a 0 or 1 for each of two labels."""

    def __init__(self, kind="class"):
        self.kind = kind

    def __len__(self):
        return 40

    def __getitem__(self, i):
        picture = torch.rand(3, 16, 16, generator=torch.Generator().manual_seed(i)) + i % 2
        return picture, i % 2 if self.kind == "class" else torch.tensor([i % 2, i % 3 == 0]).float()


class PictureStream(IterableDataset):
    def __init__(self, kind="class", first=0):
        self.pictures, self.first = Pictures(kind), first

    def __iter__(self):
        return (self.pictures[self.first + i] for i in range(40))


class Shrink(torch.nn.Module):
    """A loss with no task, and a named part."""

    task = "other"

    def __init__(self, **_):
        super().__init__()

    def forward(self, output, targets):
        return {"loss": (output - 1).square().mean(), "size": output.abs().mean()}


class TwoInputs(torch.nn.Linear):
    def __init__(self, num_classes):
        super().__init__(3, num_classes)

    def forward(self, inputs):
        return {"logits": super().forward(torch.cat([inputs["left"], inputs["right"]], 1))}


class Fragile(MLP):
    """Meets the faults named in a file such as fault-seed0-40 or fault-rank1-40, once, at that minibatch."""

    calls = 0

    def forward(self, inputs):
        self.calls += torch.is_grad_enabled()
        who = f"rank{os.environ['RANK']}" if "RANK" in os.environ else f"seed{torch.initial_seed()}"
        if torch.is_grad_enabled() and (fault := Path(f"fault-{who}-{self.calls}")).exists():
            names = fault.read_text().split()
            fault.unlink()
            for name in names:
                if name == "raise":
                    raise ZeroDivisionError("planted")
                if name == "SIGKILL":
                    os.kill(os.getpid(), 9)
                os.killpg(0, signal.SIGINT) if name == "CTRL-C" else signal.raise_signal(signal.Signals[name])
        return super().forward(inputs)


class Reads(torch.overrides.TorchFunctionMode):
    """Counts the calls that would make the host wait for a device."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ("item", "tolist", "__float__", "__int__", "__bool__", "cpu", "numpy")
        return function(*args, **(kwargs or {}))


class Segmenter(torch.nn.Conv2d):
    def __init__(self, input_shape, num_classes, channels=None, **_):
        super().__init__(input_shape[0], channels or num_classes, 1)


class Tagger(torch.nn.Embedding):
    """Gives (samples, positions, classes), as sequence models do."""

    def __init__(self, num_classes, classes_first=False, **_):
        super().__init__(50, num_classes)
        self.classes_first = classes_first

    def forward(self, tokens):
        logits = super().forward(tokens)
        return logits.transpose(1, 2) if self.classes_first else logits


class Sentences(Dataset):
    """Of several lengths. A token's label is its remainder by three."""

    def __len__(self):
        return 80

    def __getitem__(self, i):
        tokens = torch.randint(1, 50, (4 + i % 9,), generator=torch.Generator().manual_seed(i))
        return tokens, tokens % 3


def padded(samples):
    tokens, labels = zip(*samples)
    pad = torch.nn.utils.rnn.pad_sequence
    return pad(tokens, batch_first=True), pad(labels, batch_first=True, padding_value=-100)


class Counted(Dataset):
    """Has its labels in `.targets`, and counts the samples that are read."""

    reads = 0

    def __init__(self, count, first=0):
        self.targets, self.first = np.arange(count) % 2, first

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, i):
        Counted.reads += 1
        return torch.tensor([self.first + i, i % 2]).float(), i % 2
