"""A text file as a data source. Each sample is a window of characters, and its targets are the ones that follow."""

import unicodedata
from pathlib import Path

import numpy as np
from pydantic import PositiveInt

from plainloop import UserError
from plainloop.data.source import Source

VAL_SHARE = 0.1


def characters(path: str, context: PositiveInt) -> Source:
    """The last tenth of the text is for validation. No window overlaps another, or reaches across that cut."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path} cannot be read: {error}. Give a text file, saved as UTF-8.") from None
    text = unicodedata.normalize("NFC", text)  # é is one character, even if it was saved as e and an accent
    cut = int((1 - VAL_SHARE) * len(text))
    if len(text) - cut <= context:
        raise UserError(f"{path} has only {len(text):,} characters. Give a longer text, or lower data.context.")

    vocabulary = sorted(set(text))
    token_of = {character: token for token, character in enumerate(vocabulary)}
    tokens = np.array([token_of[character] for character in text], np.int64)
    train = windows_of(tokens[:cut], context)
    val = windows_of(tokens[cut:], context)
    windows = np.concatenate([train, val])
    val_rows = np.arange(len(train), len(windows))
    return Source(inputs=windows[:, :-1], targets=windows[:, 1:], classes=vocabulary, given={"val": val_rows})


def windows_of(tokens: np.ndarray, context: int) -> np.ndarray:
    """Each has one more token than the context, which is the last target."""
    return np.lib.stride_tricks.sliding_window_view(tokens, context + 1)[::context]
