"""Every relative link of the manual leads to a file, and to a heading if it names one."""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token

PROJECT = Path(__file__).parents[1]
PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")])


@cache
def tokens_of(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text())


def links_of(page: Path) -> list[str]:
    parts = (part for token in tokens_of(page) for part in token.children or ())
    links = (str(part.attrs.get("href") or part.attrs.get("src") or "") for part in parts)
    return [link for link in links if link and not urlsplit(link).scheme]


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them."""
    anchors, tokens = set(), tokens_of(page)
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children or ())
            anchor = slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            repeats = 0
            while anchor in anchors:
                repeats += 1
                anchor = f"{slug}-{repeats}"
            anchors.add(anchor)
    return anchors


def is_broken(page: Path, link: str) -> bool:
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return not target.exists() or bool(anchor and anchor not in anchors_of(target))


def test_every_link_leads_somewhere():
    assert [
        f"{page.name}: {link}" for page in PAGES for link in links_of(page) if is_broken(page, link)
    ] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# It's `here`\n\n| A |\n|---|\n| [a](#its-here) [b](a.md#gone) ![c](gone.png) |\n")
    assert [link for link in links_of(page) if is_broken(page, link)] == ["a.md#gone", "gone.png"]


def test_the_pages_that_the_code_names_exist():
    files = [*PROJECT.glob("src/**/*.py"), *PROJECT.glob("deploy/**/*.yaml"), PROJECT / "Makefile"]
    named = {
        link for file in files for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text())
    }
    assert "docs/limits.md" in named
    assert [link for link in named if is_broken(PROJECT / "README.md", link)] == []


def test_the_index_has_every_page():
    index = PROJECT / "docs/README.md"
    assert {page.name for page in PROJECT.glob("docs/*.md")} - {index.name, *links_of(index)} == set()
