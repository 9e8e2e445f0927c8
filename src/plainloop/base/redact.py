"""Keep secrets out of everything that a run stores or uploads."""

import os
import re
from functools import cache
from typing import Any

MASK = "<redacted>"
ALWAYS_SECRET = re.compile(r"passw(or)?d|secret|credential|api_?key", re.I)
MAYBE_SECRET = re.compile(r"(key|token)$", re.I)  # but not pad_token="<pad>" or sort_key="length"
ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)(["'\]]*\s*(?:: *str *)?[:=]\s*["']?)([^\s"',;)}\]=]+)""")
RECOGNISABLE = re.compile(r"(?<=://)[^/\s:@]+:[^/\s@]+(?=@)|\b(wandb_v1_|hf_|ghp_|sk-)(?=[\w-]*\d)[\w-]{30,}")


def _is_secret(name: str, value: str) -> bool:
    return bool(ALWAYS_SECRET.search(name) or (MAYBE_SECRET.search(name) and re.fullmatch(r"\S{16,}", value)))


@cache
def _environment_secrets() -> list[str]:
    return [v for name, v in os.environ.items() if len(v) >= 8 and _is_secret(name, v) and not os.path.exists(v)]


def redact_text(text: str) -> str:
    """Mask the values of secret environment variables, assignments to secret names, and passwords in URLs."""
    for value in _environment_secrets():
        text = text.replace(value, MASK)
    text = ASSIGNMENT.sub(lambda m: m[1] + m[2] + MASK if _is_secret(m[1], m[3]) else m[0], text)
    return RECOGNISABLE.sub(MASK, text)


def redact_override(override: str) -> str:
    key, _, value = override.partition("=")
    secret = value and re.fullmatch(r"[\w.+]+", key) and _is_secret(key, value)
    return f"{key}={MASK}" if secret else redact_text(override)


def redact(value: Any, name: str = "") -> Any:
    """A copy of a config with its secrets masked."""
    if isinstance(value, dict):
        return {key: redact(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item, name) for item in value]
    if value and not isinstance(value, bool) and _is_secret(name, str(value)):
        return MASK
    return redact_override(value) if isinstance(value, str) else value
