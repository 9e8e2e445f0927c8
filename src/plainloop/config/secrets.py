"""The values to mask wherever they turn up in a run's record, and not only under their own names."""

import os
import re

from plainloop.base.redact import SHORTEST, is_secret, redact_text, secrets_in
from plainloop.config.defaults import CONF, Config

ORDINARY_WORD = re.compile(r"[A-Za-z]{,11}")


def known_secrets(config: Config, unresolved: str = "") -> list[str]:
    """The config's secrets and the environment's. `unresolved` is the config's text, with its ${oc.env:NAME}."""
    values = set(secrets_in(config))
    used_variables = re.findall(r"oc\.env:\s*(\w+)", unresolved)
    for name, value in os.environ.items():
        if not is_secret(name, value) or os.path.exists(value):  # the path of a secret's file is no secret
            continue
        is_distinctive = len(value) >= 8 and not ORDINARY_WORD.fullmatch(value)
        if name in used_variables or is_distinctive:
            values.add(value)
    values = {value for value in values if len(value) >= SHORTEST}
    if not values:
        return []
    public = _public_text()
    return sorted(value for value in values if value not in public)


def _public_text() -> str:
    """A word that conf/ spells out for all to read, such as `plainloop` or `fashion_mnist`, hides nothing."""
    texts = [f"{path.stem}\n{path.read_text(encoding='utf-8')}" for path in CONF.rglob("*.yaml")]
    return redact_text("\n".join(texts), secrets=[])
