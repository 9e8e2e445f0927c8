"""`make docs`: write reference.md from the YAML files' comments, and copy the shipped loop into the README."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
KEY_LINE = re.compile(r"(?P<indent> *)(?P<key>\w+):(?: (?P<value>[^#].*?))?(?: # (?P<comment>.*))?")
NOT_SETTINGS = ("defaults", "hydra", "_target_")
INTRODUCTION = """\
# Config reference

Every key with its default. `make docs` writes this page from the comments in `conf/`.

A group's keys depend on its option, and `--cfg job` prints those of a command. `???` must be given. A key with no
description is an argument of the class that its option names. [Configuration](configuration.md) explains how the keys
combine; those of [search](../conf/search/mlp.yaml) and of the [launchers](../conf/hydra/launcher) are in their files.
"""


@dataclass
class Key:
    name: str
    default: str
    meaning: str


def keys_in(path: Path, prefix: str = "") -> list[Key]:
    keys = []
    parents: dict[int, str] = {}  # by their indentation
    for line in path.read_text(encoding="utf-8").splitlines():
        match = KEY_LINE.fullmatch(line)
        if not match:
            continue
        indent = len(match["indent"])
        parents = {depth: name for depth, name in parents.items() if depth < indent}
        parents[indent] = match["key"]
        if match["value"] and not any(name in NOT_SETTINGS for name in parents.values()):
            keys.append(Key(prefix + ".".join(parents.values()), match["value"], match["comment"] or ""))
    return keys


def section(title: str, keys: list[Key], description: str = "") -> str:
    lines = [f"## {title}", ""]
    if description:
        lines += [description, ""]
    if keys:
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{key.name}` | `{key.default}` | {as_text(key.meaning)} |" for key in keys]
        lines.append("")
    return "\n".join(lines)


def as_text(comment: str) -> str:
    return re.sub(r"[*<|]|\b_", lambda special: "\\" + special[0], comment)


def describe_option(path: Path) -> str:
    content = yaml.safe_load(path.read_bytes())
    if path.parent.name in content:  # @package _global_
        return f"`{content[path.parent.name]['_target_']}`, with the recipe that trains it"
    if "_target_" not in content:
        parents = [name for name in content.get("defaults", []) if name != "_self_"]
        return " ".join(f"As `{path.parent.name}={parent}`, with:" for parent in parents)
    comment = re.search(r"^_target_: .* # (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    if comment:
        return f"`{content['_target_']}`: {as_text(comment[1])}."
    return f"`{content['_target_']}`"


def groups() -> list[str]:
    """Those that have a default option, in the order of config.yaml."""
    names = []
    for entry in yaml.safe_load((ROOT / "conf/config.yaml").read_bytes())["defaults"]:
        if isinstance(entry, dict):
            names += [group for group, option in entry.items() if option and "hydra/" not in group]
    return names


def reference() -> str:
    shared = keys_in(ROOT / "conf/config.yaml")
    sections = [
        INTRODUCTION,
        section("The run", [key for key in shared if "." not in key.name]),
        section("The trainer", [key for key in shared if key.name.startswith("trainer.")]),
    ]
    for group in groups():
        group_keys = [key for key in shared if key.name.startswith(f"{group}.")]
        if group_keys:
            sections.append(section(f"Every `{group}`", group_keys))
        for path in sorted((ROOT / "conf" / group).glob("*.yaml")):
            is_global = "@package _global_" in path.read_text(encoding="utf-8")
            keys = keys_in(path, "" if is_global else f"{group}.")
            sections.append(section(f"`{group}={path.stem}`", keys, describe_option(path)))
    return "\n".join(sections)


def fit_source() -> str:
    source = (ROOT / "src/plainloop/loop.py").read_text(encoding="utf-8")
    (fit,) = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef) and node.name == "fit"]
    return ast.get_source_segment(source, fit) or ""


def main() -> None:
    (ROOT / "docs/reference.md").write_text(reference(), encoding="utf-8")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    block = f"```python\n{fit_source()}\n```"
    readme = re.sub(r"```python\ndef fit\(.*?```", lambda _: block, readme, count=1, flags=re.DOTALL)
    (ROOT / "README.md").write_text(readme, encoding="utf-8")


if __name__ == "__main__":
    main()
