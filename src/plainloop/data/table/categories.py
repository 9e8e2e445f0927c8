"""Read a column of text as categories, and decide which spellings are one category."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from plainloop.data.source import plain
from plainloop.data.table.numbers import MISSING

Spellings = Literal["auto", "keep", "merge"]  # data.spellings
NOT_FOUND = -1


@dataclass
class Categories:
    codes: np.ndarray  # for each cell, an index into `names`
    names: list[str]  # empty cells are the category ""

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.names))

    def first_row_of(self, name: str) -> int:
        return int(np.argmax(self.codes == self.names.index(name)))

    def renamed(self, new_names: list[str]) -> "Categories":
        """Categories that get the same name become one."""
        names = sorted(set(new_names), key=lambda name: (category_key(name), name))
        code_of_name = {name: code for code, name in enumerate(names)}
        new_codes = np.array([code_of_name[name] for name in new_names], int)
        return Categories(new_codes[self.codes], names)


def as_typed(cells: pa.StringArray) -> Categories:
    encoded = cells.fill_null("").dictionary_encode()
    return Categories(np.array(encoded.indices), encoded.dictionary.to_pylist())


def usual_spellings(column: Categories, spellings: Spellings) -> list[str]:
    """For each of the column's names, the commonest of those that mean the same."""
    if spellings == "keep":
        return list(column.names)
    commonest_first = [column.names[code] for code in np.argsort(-column.counts(), kind="stable")]
    usual = {}
    for group in alike(commonest_first):
        case_is_an_accident = spellings == "merge" or _is_word(group)
        commonest: dict[str, str] = {}
        for name in group:
            usual[name] = group[0] if case_is_an_accident else commonest.setdefault(_tidy(name), name)
    return [usual[name] for name in column.names]


def alike(names: list[str]) -> list[list[str]]:
    """The names in groups that could each be one value, typed in several ways."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(_loose(name), []).append(name)
    return list(groups.values())


def _is_word(group: list[str]) -> bool:
    """Male, MALE and male are a word. In a code, such as the genotypes AA and Aa, or AaBb, case has a meaning."""
    for name in group:
        for word in re.findall(r"[^\W\d_]+", name):
            if word not in (word.lower(), word.upper(), word.capitalize()):
                return False
    letters = sum(character.isalpha() for character in group[0])
    return letters >= 3 or _loose(group[0]) == "no"


def positions_among(names: list[str], known: list[str], spellings: Spellings) -> np.ndarray:
    """Where each name is among the `known` ones: as it is, or else in the only spelling that it could be."""
    position_of = {name: position for position, name in enumerate(known)}
    groups = {_loose(group[0]): group for group in alike(known)}
    positions = []
    for name in names:
        if name not in position_of and is_missing(name):
            name = ""
        if name not in position_of and spellings != "keep":
            candidates = groups.get(_loose(name), [])
            if len(candidates) > 1:
                candidates = [candidate for candidate in candidates if _tidy(candidate) == _tidy(name)]
            if len(candidates) == 1:
                name = candidates[0]
        positions.append(position_of.get(name, NOT_FOUND))
    return np.array(positions, int)


def is_missing(name: str) -> bool:
    return name.lower() in MISSING


def category_key(name: str) -> str:
    """What orders the categories, and stands for one in a row's hash. Stored runs' fingerprints depend on it."""
    if len(name) <= 1:
        return name
    return _without_zero_decimals(plain(name).removesuffix("."))


def _tidy(name: str) -> str:
    """Without what never tells two values apart: spacing, Unicode form, a full stop, or the .0 of 3.0."""
    text = " ".join(unicodedata.normalize("NFKC", name).split())
    return _without_zero_decimals(text.removesuffix(".") or text)


def _loose(name: str) -> str:
    """Also without its case, and without the leading zeros that a spreadsheet drops."""
    return re.sub(r"^\+?0*(\d+)$", r"\1", _tidy(name).casefold())


def _without_zero_decimals(text: str) -> str:
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", text)
