"""Keep secrets out of everything that a run stores or uploads."""

import os
import re
from functools import cache
from typing import Any

MASK = "<redacted>"
ALWAYS_SECRET = re.compile(r"passw(or)?d|secret|credential|api_?key", re.IGNORECASE)
MAYBE_SECRET = re.compile(r"(key|token)$", re.IGNORECASE)
LONG_WORD = re.compile(r"\S{16,}")
ASSIGNMENT = re.compile(  # name=value, "name": "value", config["name"] = value or name: str = value
    r"(?<![\w.-])(?P<name>[\w.-]+)"
    r"""(?P<separator>["'\]]*\s*(?:: *str *)?[:=]\s*["']?)"""
    r"""(?P<value>[^\s"',;)}\]=]+)"""
)
RECOGNISABLE = re.compile(
    r"(?<=://)[^/\s:@]+:[^/\s@]+(?=@)"  # user:password in a URL
    r"|\b(wandb_v1_|hf_|ghp_|sk-)(?=[\w-]*\d)[\w-]{30,}"  # a key with a well-known prefix
)
OVERRIDE_KEY = re.compile(r"[\w.+]+")


def _is_secret(name: str, value: str) -> bool:
    if ALWAYS_SECRET.search(name):
        return True
    if MAYBE_SECRET.search(name):
        return LONG_WORD.fullmatch(value) is not None  # so not pad_token="<pad>" or sort_key="length"
    return False


@cache
def _environment_secrets() -> list[str]:
    secrets = []
    for name, value in os.environ.items():
        # Masking a short value would garble ordinary text, and the path of a secret's file is no secret.
        if len(value) >= 8 and _is_secret(name, value) and not os.path.exists(value):
            secrets.append(value)
    return secrets


def _mask_if_secret(assignment: re.Match[str]) -> str:
    if _is_secret(assignment["name"], assignment["value"]):
        return assignment["name"] + assignment["separator"] + MASK
    return assignment.group()


def redact_text(text: str) -> str:
    """Mask the values of secret environment variables, assignments to secret names, and passwords in URLs."""
    for value in _environment_secrets():
        text = text.replace(value, MASK)
    text = ASSIGNMENT.sub(_mask_if_secret, text)
    return RECOGNISABLE.sub(MASK, text)


def redact_override(override: str) -> str:
    """Like `redact_text`, but all that follows a secret key's = is masked, spaces and commas too."""
    key, _, value = override.partition("=")
    if value and OVERRIDE_KEY.fullmatch(key) and _is_secret(key, value):
        return f"{key}={MASK}"
    return redact_text(override)


def redact(value: Any, name: str = "") -> Any:
    """A copy of a config with its secrets masked."""
    if isinstance(value, dict):
        return {key: redact(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item, name) for item in value]
    if not value or isinstance(value, bool):  # api_key=null or use_password=true gives nothing away
        return value
    if _is_secret(name, str(value)):
        return MASK
    if isinstance(value, str):
        return redact_override(value)
    return value
