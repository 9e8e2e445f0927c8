"""The command line's KEY=VALUE words."""

import re

from plainloop.base.errors import UserError
from plainloop.base.quoting import hydra_text

TEXT_KEY = re.compile(
    r"\+*(name|init_from|hydra\.(run|sweep)\.dir"
    r"|data\.(path|root|target|group|id|time|sheet|separator|labels|val_path|test_path))"
)
NAMES_KEY = re.compile(r"\+*data\.(target|numbers|categories|ignore|header)")
UNQUOTED_LIST = re.compile(r"""\[([^\[\]"']*)\]""")
PLAIN_VALUE = re.compile(r"[\w ./,:$@%+*?|-]*", re.ASCII)  # what Hydra's grammar takes without quotes
NOT_TEXT = re.compile(r"[+-]?([\d_.]+(e[+-]?\d+)?|inf|nan)|true|false", re.IGNORECASE)  # Hydra would read 1.10 as 1.1
OPTIONAL_GROUPS = ("+experiment", "+debug", "+search")


def quoted(argument: str) -> str:
    """Quote a name or path that Hydra would refuse or change, such as one with brackets or accents, or 1.10."""
    key, _, value = argument.partition("=")
    if key in OPTIONAL_GROUPS:
        return argument.removeprefix("+")  # other Hydra projects need this +, and Hydra would refuse it here
    if is_quoted(value) or "${" in value:
        return argument
    names = UNQUOTED_LIST.fullmatch(value)
    if names and NAMES_KEY.fullmatch(key):
        return f"{key}=[{','.join(_as_text(name.strip()) for name in names[1].split(','))}]"
    is_list = NAMES_KEY.fullmatch(key) and value.startswith("[") and value.endswith("]")
    if TEXT_KEY.fullmatch(key) and not is_list:
        return f"{key}={_as_text(value)}"
    return argument


def _as_text(value: str) -> str:
    is_whole_number = re.fullmatch(r"[1-9][0-9]*", value)
    if is_whole_number or (PLAIN_VALUE.fullmatch(value) and not NOT_TEXT.fullmatch(value) and value != ","):
        return value
    are_windows_paths = "\\" in value and PLAIN_VALUE.fullmatch(value.replace("\\", "/"))
    if are_windows_paths and "," in value:  # to sweep over
        return ",".join(_as_text(path) for path in value.split(","))
    return hydra_text(value)


def is_quoted(value: str) -> bool:
    return len(value) >= 2 and value[0] in "\"'" and value[-1] == value[0]


def take(arguments: list[str], key: str) -> str | None:
    """Remove KEY=VALUE, or a flag with its value, from `arguments`, and return the value as it was typed."""
    for i, argument in enumerate(arguments):
        if argument.startswith(f"{key}="):
            del arguments[i]
            value = argument.removeprefix(f"{key}=")
            return value[1:-1] if is_quoted(value) else value
        if argument == key and key.startswith("-") and i + 1 < len(arguments):
            value = arguments[i + 1]
            del arguments[i : i + 2]
            return value
    return None


def require(arguments: list[str], key: str, meaning: str) -> str:
    value = take(arguments, key)
    if not value:
        raise UserError(f"This command needs {key}={meaning}. See plainloop --help.")
    return value


def take_config_dir(arguments: list[str]) -> str | None:
    return take(arguments, "--config-dir") or take(arguments, "-cd")
