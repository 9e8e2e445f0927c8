"""The command line's KEY=VALUE words."""

import re

from plainloop.base.errors import UserError

TEXT_KEYS = r"name|init_from|data\.(path|root|target|group)|hydra\.(run|sweep)\.dir"


def quoted(argument: str) -> str:
    """Quote a path or column name that Hydra's grammar would refuse, such as one with `=`, brackets or accents."""
    argument = re.sub(r"^\+(?=(experiment|debug|search)=)", "", argument)  # other Hydra projects need this +
    key, _, value = argument.partition("=")
    plain = re.fullmatch(r"""[\w ./,:$@%+*?|-]*|["'].*["']|.*\$\{.*""", value, re.ASCII)
    if plain or not re.fullmatch(rf"\+*({TEXT_KEYS})", key):
        return argument
    return "{}='{}'".format(key, value.replace("'", r"\'"))


def take(arguments: list[str], key: str) -> str | None:
    """Remove KEY=VALUE, or a flag with its value, from `arguments`, and return the value as it was typed."""
    for i, argument in enumerate(arguments):
        if argument.startswith(f"{key}="):
            value = arguments.pop(i).partition("=")[2]
            return value[1:-1] if re.fullmatch(r"""(["']).*\1""", value) else value
        if argument == key and key.startswith("-") and i + 1 < len(arguments):
            del arguments[i]
            return arguments.pop(i)
    return None


def require(arguments: list[str], key: str, meaning: str) -> str:
    if not (value := take(arguments, key)):
        raise UserError(f"This command needs {key}={meaning}. See plainloop --help.")
    return value


def take_config_dir(arguments: list[str]) -> str | None:
    return take(arguments, "--config-dir") or take(arguments, "-cd")
