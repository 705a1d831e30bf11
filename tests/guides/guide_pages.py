"""The commands that a guide gives and the output that it promises, read from the page itself."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def section(guide, title):
    page = (ROOT / f"docs/guides/{guide}.md").read_text(encoding="utf-8")
    return re.search(rf"^## {title}\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL)[1]


def commands(guide, title):
    """The indented lines of a section, as one script."""
    return "\n".join(re.findall(r"^    (.*)", section(guide, title), re.MULTILINE))


def promised(guide):
    return re.search(r"```text\n(.*?)```", section(guide, "Run"), re.DOTALL)[1]
