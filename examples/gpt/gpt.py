"""A small GPT that learns in few steps.

It has rotary positions, normalised queries and keys, squared ReLU, and blocks that start as the identity.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad, relu, rms_norm, scaled_dot_product_attention

from plainloop import UserError


def norm(x: Tensor) -> Tensor:
    return rms_norm(x, x.shape[-1:], eps=1e-6)


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Turn pairs of features by angles that grow with the position, so that attention sees distances."""
    first, second = x.chunk(2, dim=-1)
    cos = angles.cos()
    sin = angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.queries = nn.Linear(width, width, bias=False)
        self.keys = nn.Linear(width, width, bias=False)
        self.values = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        queries = rotate(norm(self.by_head(self.queries(x))), angles)
        keys = rotate(norm(self.by_head(self.keys(x))), angles)
        values = self.by_head(self.values(x))
        mixed = scaled_dot_product_attention(queries, keys, values, is_causal=True)
        return self.output(mixed.transpose(1, 2).flatten(2))

    def by_head(self, x: Tensor) -> Tensor:
        """(batch, position, width) becomes (batch, head, position, features)."""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)
        nn.init.zeros_(self.down.weight)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        x = x + self.attention(norm(x), angles)
        return x + self.down(relu(self.up(norm(x))).square())


class GPT(nn.Module):
    frequencies: Tensor

    def __init__(
        self, num_classes: int, layers: PositiveInt, width: PositiveInt, heads: PositiveInt, recent: PositiveInt
    ) -> None:
        super().__init__()
        if width % (2 * heads) != 0:
            raise UserError(f"model.width={width} must be a multiple of twice model.heads={heads}.")
        self.embeddings = nn.ModuleList(nn.Embedding(num_classes, width) for _ in range(recent))
        for weight in self.embeddings.parameters():
            nn.init.normal_(weight, std=0.3)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.head = nn.Linear(width, num_classes)
        pairs = width // heads // 2
        self.register_buffer("frequencies", 1000 ** -(torch.arange(pairs) / pairs))

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, position) becomes the logits of each next token: (batch, position, class)."""
        x = self.embed(tokens)
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        angles = positions[:, None] * self.frequencies
        for block in self.blocks:
            x = block(x, angles)
        return self.head(norm(x))

    def embed(self, tokens: Tensor) -> Tensor:
        """Each position starts with the last few tokens, which attention would need many steps to learn to fetch."""
        length = tokens.shape[1]
        parts = []
        for distance, embedding in enumerate(self.embeddings):
            delayed = pad(embedding(tokens), (0, 0, distance, 0))
            parts.append(delayed[:, :length])
        return torch.stack(parts).sum(dim=0)
