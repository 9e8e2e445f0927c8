"""Tab completion. Hydra's own knows neither `python -m` nor commands, and cannot start on Python 3.14."""

import os
import re

from plainloop.base.errors import UserError
from plainloop.cli import COMMANDS
from plainloop.cli.arguments import take, take_config_dir
from plainloop.cli.usage import options_by_group, options_by_key

INSTALL = """\
_plainloop_complete() {
    local program=(plainloop)
    case "$COMP_LINE" in
        plainloop*) ;;
        *" -m src.train "*) program=("${COMP_WORDS[0]}" -m src.train) ;;
        *) return ;;
    esac
    COMPREPLY=($(COMP_LINE="${COMP_LINE:0:$COMP_POINT}" "${program[@]}" -sc query=bash 2>/dev/null))
    if [[ -z "$ZSH_VERSION" && "$COMP_WORDBREAKS" == *=* && "${COMP_LINE:0:$COMP_POINT}" =~ =[^\\ ]*$ ]]; then
        COMPREPLY=("${COMPREPLY[@]#*=}")  # bash replaces only what follows the =
    fi
}
if [[ -n "$ZSH_VERSION" ]]; then autoload -U +X bashcompinit && bashcompinit; fi
complete -o nospace -o default -F _plainloop_complete plainloop python python3"""
UNINSTALL = "complete -r plainloop python python3"
OPENING_KEYS = ["run=", "input=", "output=", "device="]
OTHER_COMMANDS_KEYS = {
    "evaluate": OPENING_KEYS,
    "predict": OPENING_KEYS,
    "export": ["run=", "onnx="],
    "compare": ["runs=", "test=all", "baseline=", "columns=", "logger=wandb"],
}


def answer(arguments: list[str]) -> str:
    if take(arguments, "install") in ("bash", "zsh"):
        return INSTALL
    if take(arguments, "uninstall") in ("bash", "zsh"):
        return UNINSTALL
    if take(arguments, "query"):
        return " ".join(completions(os.environ.get("COMP_LINE", "")))
    raise UserError('Tab completion is for bash and zsh. Turn it on with: eval "$(plainloop -sc install=bash)"')


def completions(line: str) -> list[str]:
    """What the last word of `line` could become. With none, the shell offers file names."""
    *words, begun = re.split(r"\s+", line)
    if len(words) == 1:
        candidates = list(COMMANDS)
    elif words and words[1] in OTHER_COMMANDS_KEYS:
        candidates = OTHER_COMMANDS_KEYS[words[1]]
    elif "=" in begun:
        group, _, typed = begun.partition("=")
        earlier_values, comma, _ = typed.rpartition(",")
        options = options_by_group(take_config_dir(words)).get(group, [])
        candidates = [f"{group}={earlier_values}{comma}{option}" for option in options]
    else:
        keys = [*options_by_group(take_config_dir(words)), *_keys_for(words)]
        candidates = [f"{key}=" for key in keys if not key.endswith(("_target_", "defaults"))]
    return sorted({candidate for candidate in candidates if candidate.startswith(begun)})


def _keys_for(words: list[str]) -> list[str]:
    """Once an option is typed, the keys that only the other options of its group have are left out."""
    typed_groups = {word.partition("=")[0] for word in words}
    keys = []
    for key, owners in options_by_key().items():
        if not owners or key.partition(".")[0] not in typed_groups or set(owners) & set(words):
            keys.append(key)
    return keys
