"""The docs' links lead somewhere, their Python is valid, and the README leads to every page."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
SOURCES = ("bench", "bindings", "cmake", "examples", "include", "scripts", "src", "tests")


def prose(page):
    return re.sub(r"^```.*?^```|^    .*?$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [link for link, file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))]


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `C#` API\n[a](#the-c-api) [b](a.md#other) [c](b.md) `x[0](1)`\n\n    # other\n")
    assert broken_links(page) == ["a.md#other", "b.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page(page):
    assert broken_links(page) == []
    text = page.read_text(encoding="utf-8")
    for code in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        ast.parse(code)
    named = re.findall(rf"(?<![\w/.-])(?:{'|'.join(SOURCES)})/[\w/.-]+\.(?:py|sh|h|cpp|cu|cuh)\b", text)
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    linked = {file for _, file, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/**/*.md")) - linked == set()


def test_the_code_names_only_pages_that_exist():
    files = [file for folder in SOURCES for file in (ROOT / folder).rglob("*.*") if file.suffix != ".pyc"]
    named = {name for file in files if file.is_file() for name in re.findall(rb"docs/[\w/-]+\.md", file.read_bytes())}
    assert named and [name for name in named if not (ROOT / name.decode()).exists()] == []
