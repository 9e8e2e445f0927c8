"""Keep secrets out of everything that a run stores or uploads. docs/runs.md says what counts as one.

A secret is known by the name that it stands under, by its form, or by being one of the `secrets` that are passed in.
"""

import ast
import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

MASK = "<redacted>"
SHORTEST = 4  # masking a shorter value wherever it turns up would garble ordinary text
SECRET_WORD = (
    r"(passw(or)?d|passphrase|secret|credential|(api|access|auth|private|secret|licen[cs]e)_?key)s?"
    r"|(^|_)(pwd|auth|authorization|webhook|webhook_url|(hf|hub|api|access|auth)_tokens)|^pass"
)
ABOUT_A_SECRET = re.compile(r"_(file|path|dir|name|column|env|type|mode)$")  # as in password_file
TEXT_TOKEN = re.compile(  # a tokenizer's, as in pad_token
    r"(^|_)(pad|padding|eos|bos|eot|sos|unk|unknown|oov|sep|cls|class|mask|start|end|stop|blank|special|first|last"
    r"|next|prev|image|readout|pool|register|query)_token$"
)
RANDOM_LOOKING = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}")
RECOGNISABLE = re.compile(
    r"""(?<=://)[^/\s:@{]*:(?!\d+/)[^\s{"']+(?=@)"""  # user:password in a URL, but not an f-string's {password}
    r"|(?<=://)\w{20,}(?=@)"  # a token in place of both
    r"""|(?<=[?&]sig=)[^\s&"'{]+"""  # a signed URL's signature
    r"|\b(wandb_v1_|hf_|ghp_|sk-)(?=[\w-]*\d)[\w-]{30,}"  # a key with a well-known prefix
)
NAME_AND_SEPARATOR = (  # name=, "name": , config["name"] = , or name: str =
    r"""(?<![\w.-])(?P<name>[\w.-]+)(?P<separator>["'\]]*[ \t]*(?:: *str *)?[:=][ \t]*)"""
)
QUOTED_ASSIGNMENT = re.compile(NAME_AND_SEPARATOR + r"""(?P<quote>["'])(?P<value>[^\n]*?)(?P=quote)""")
BARE_ASSIGNMENT = re.compile(NAME_AND_SEPARATOR + r"""(?P<quote>)(?P<value>[^\s"',;&(){}\[\]=]+)(?![^\s"',;&)}\]])""")
STRING_OR_COMMENT = re.compile(r""""[^"\n]*"|'[^'\n]*'|#.*""")
OVERRIDE_KEY = re.compile(r"[\w.+]+")
CHECKSUM = re.compile(r"#[0-9a-f]{6}$")


def is_secret(name: str, value: object) -> bool:
    """Whether `value` is a secret because it stands under `name`, which may be a whole key such as data.login.pass."""
    if (
        isinstance(value, bool)
        or value in (None, "", "???", "null", "true", "false", "|", "|-", ">", ">-")
        or "${" in str(value)
    ):
        return False  # api_key=null or use_password=true gives nothing away
    *parents, last = [_snake_case(part) for part in name.lstrip("+").split(".")]
    if (last.startswith("_") and last.endswith("_")) or last.startswith(("n_", "num_")):  # _target_, or a count
        return False
    if any(re.search(f"({SECRET_WORD})$", part) for part in [*parents, last]):
        return True
    if not isinstance(value, str) or _is_number(value) or ABOUT_A_SECRET.search(last):
        return False
    if re.search(f"({SECRET_WORD})_", last) and not last.startswith(("pass_", "auth_")):  # db_password_prod
        return True
    if last.endswith("token"):
        return not TEXT_TOKEN.search(last) and len(value) >= 4 and value[0] not in "<["
    return last.endswith("key") and RANDOM_LOOKING.search(value) is not None  # so not feature_key=layer4.conv2


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def _is_number(text: str) -> bool:
    return re.fullmatch(r"-?[\d.]{1,9}(e-?\d+)?", text) is not None


def secrets_in(value: Any, name: str = "") -> Iterator[str]:
    """The values in a config that stand under a secret's name."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, name)
    elif is_secret(name, value):
        yield str(value)


@cache
def secrets_in_code(code: bytes) -> list[str]:
    """The text that Python code gives to a secret's name, however it is laid out."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):
        return []
    pairs: list[tuple[str, ast.AST | None]] = []
    for node in nodes:
        if isinstance(node, ast.Assign):
            pairs += [(ast.unparse(target), node.value) for target in node.targets]
        elif isinstance(node, ast.AnnAssign):
            pairs.append((ast.unparse(node.target), node.value))
        elif isinstance(node, ast.keyword):
            pairs.append((node.arg or "", node.value))
        elif isinstance(node, ast.Call) and len(node.args) == 2 and "env" in ast.unparse(node.func):
            pairs.append((ast.unparse(node.args[0]).strip("'"), node.args[1]))  # os.environ.get("TOKEN", "default")

    found = []
    for name, value in pairs:
        text = value.value if isinstance(value, ast.Constant) else None
        if isinstance(text, str) and len(text) >= SHORTEST and is_secret(name.rpartition(".")[2], text):
            found.append(text)
    return found


def mask_values(text: str, secrets: Sequence[str]) -> str:
    """A short secret is masked only where it stands alone, and not inside a longer word."""
    lines = [line.strip() for secret in secrets for line in secret.splitlines()]  # a key in a file is indented
    for secret in sorted(filter(None, lines), key=len, reverse=True):
        if len(secret) >= 8:
            text = text.replace(secret, MASK)
        else:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", MASK, text)
    return RECOGNISABLE.sub(MASK, text)


def _mask_if_secret(assignment: re.Match[str]) -> str:
    if not is_secret(assignment["name"].rpartition(".")[2], assignment["value"]):
        return assignment.group()
    quote = assignment["quote"]
    return assignment["name"] + assignment["separator"] + quote + MASK + quote


def redact_code(code: str, secrets: Sequence[str]) -> str:
    """Only text in quotes and in comments changes, so `password = read(path)` stays and the code still runs."""
    code = QUOTED_ASSIGNMENT.sub(_mask_if_secret, code)
    code = STRING_OR_COMMENT.sub(lambda text: mask_values(text.group(), secrets), code)
    long_secrets = [secret for secret in secrets if len(secret) >= 16]  # no name in the code is one of these
    return mask_values(code, long_secrets)


def redact_text(text: str, secrets: Sequence[str]) -> str:
    """For YAML, messages and values such as "host=db password=abc", where a secret needs no quotes."""
    text = mask_values(text, secrets)
    text = QUOTED_ASSIGNMENT.sub(_mask_if_secret, text)
    return BARE_ASSIGNMENT.sub(_mask_if_secret, text)


def redact_override(override: str, secrets: Sequence[str]) -> str:
    """Like `redact_text`, but all that follows a secret key's = is masked, spaces and commas too."""
    key, _, value = override.partition("=")
    if not OVERRIDE_KEY.fullmatch(key) or not value:
        return redact_text(override, secrets)
    if is_secret(key, value):
        return f"{key}={MASK}"
    if key.endswith("_target_"):
        return override
    return f"{key}={redact_text(value, secrets)}"


def redact(value: Any, secrets: Sequence[str], checksums: bool = False, name: str = "") -> Any:
    """A copy of a config with its secrets masked. With `checksums`, a later run can tell whether one has changed."""
    if isinstance(value, dict):
        return {key: redact(item, secrets, checksums, f"{name}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item, secrets, checksums, name) for item in value]

    if is_secret(name, value):
        masked = MASK
    elif isinstance(value, str) and not name.endswith("._target_"):
        masked = redact_override(value, secrets)
    else:
        return value
    if MASK in str(value):  # it comes from a stored config
        return value
    if checksums and masked != value:
        return f"{masked}#{_checksum(str(value))}"
    return masked


def could_be(stored: Any, value: Any) -> bool:
    """Whether `stored`, which may be masked, is `value`. Release 0.2.0 stored no checksum, so any value could be."""
    if isinstance(stored, list) and isinstance(value, list):
        return len(stored) == len(value) and all(could_be(old, new) for old, new in zip(stored, value))
    if isinstance(stored, dict) and isinstance(value, dict):
        return stored.keys() == value.keys() and all(could_be(stored[key], value[key]) for key in stored)
    if stored == value:
        return True
    if not isinstance(stored, str) or MASK not in stored:
        return False
    return not CHECKSUM.search(stored) or stored.endswith(f"#{_checksum(str(value))}")


def without_checksums(stored: Any) -> Any:
    if isinstance(stored, dict):
        return {key: without_checksums(item) for key, item in stored.items()}
    if isinstance(stored, list):
        return [without_checksums(item) for item in stored]
    if isinstance(stored, str) and MASK in stored:
        return CHECKSUM.sub("", stored)
    return stored


@cache
def _checksum(secret: str) -> str:
    """Slow to compute and only 24 bits long, so that it is of little use for guessing the secret."""
    return hashlib.scrypt(secret.encode(), salt=b"plainloop", n=2**14, r=8, p=1, dklen=3).hex()
