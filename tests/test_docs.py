"""The docs' examples run. A block whose first line names a file is saved; `sh` blocks need the reader's own files."""

import re

import pytest
from helpers import ROOT, command, write

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"```(python|yaml|bash)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem)
def test_examples(page):
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", code):
            write(named[1], code[named.end() :])
        elif language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                words, _, expected = line.partition("  # ")
                output = command(words.replace("python -m src.train", "train").removeprefix("plainloop "))
                assert output and expected in output


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
