"""The keys that say how a table's file is laid out."""

from dataclasses import dataclass
from typing import Any, Literal

from plainloop.data.spec import READ_RULE

CHUNK_ROWS = 2**14
HeaderKey = Literal["auto"] | bool | list[str | int]


@dataclass
class Layout:
    """conf/data/table.yaml says what each one does."""

    header: HeaderKey = "auto"
    sheet: str | int | None = None
    separator: str | None = None
    encoding: str = "utf-8"
    read_rule: int = READ_RULE

    @property
    def has_header(self) -> bool:
        return self.header in ("auto", True)


def layout_in(data_config: dict[str, Any]) -> Layout:
    """A source of the user's own that calls `table` may have none of these keys."""
    keys = [key for key in ("header", "sheet", "separator", "encoding") if key in data_config]
    return Layout(**{key: data_config[key] for key in keys})
