"""Quote the commands that plainloop prints, so that they can be pasted into bash, zsh, PowerShell or cmd."""

import re
import shlex

NEEDS_NO_QUOTES = re.compile(r"[\w+=:,./-][\w+=:,./@-]*")
CHANGES_IN_DOUBLE_QUOTES = re.compile(r"""[$`"!]|\\\\|\\$""")


def shell_word(text: str) -> str:
    """Double quotes are the only ones that cmd knows."""
    if NEEDS_NO_QUOTES.fullmatch(text):
        return text
    if CHANGES_IN_DOUBLE_QUOTES.search(text):
        return shlex.quote(text)
    return f'"{text}"'


def hydra_text(text: str) -> str:
    """In the quotes of Hydra's grammar, where a backslash is special only before a quote."""
    escaped = re.sub(r"(\\+)(?='|$)", r"\1\1", text).replace("'", r"\'")
    return f"'{escaped}'"


def override(key: str, value: str | list[str]) -> str:
    """KEY=VALUE for a name or a list of names."""
    if isinstance(value, list):
        return shell_word(f"{key}=[{','.join(_name(name) for name in value)}]")
    return shell_word(f"{key}={_name(value)}")


def _name(name: str) -> str:
    if re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII) and name.lower() not in ("null", "true", "false", "inf", "nan"):
        return name
    return hydra_text(" ".join(name.split()))
