"""A module around another, through which the loop still reaches the inner one's attributes."""

from typing import Any

from torch import nn


class Wrapper(nn.Module):
    """`criterion.teacher` is the loss's teacher, and `model.temperature = 2` sets the model's."""

    inner_name: str  # the attribute that holds the inner module
    is_built = False  # while its constructor runs, every attribute that it sets is the wrapper's own

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if not self.is_built or name.startswith("_"):
                raise
            return getattr(getattr(self, self.inner_name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self.is_built and name not in vars(self) and not name.startswith("_"):
            inner = getattr(self, self.inner_name)
            if hasattr(inner, name):
                setattr(inner, name, value)
                return
        super().__setattr__(name, value)
