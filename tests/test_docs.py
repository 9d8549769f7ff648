"""The manual stays true: the reference matches the code, the examples print what they say, and links resolve."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    """A page's Python blocks as one script, since a later one may build on those before."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text_of(page), re.M | re.S))


def prose(page):
    return re.sub(r"^```.*?^```", "", text_of(page), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_what_the_docstrings_say():
    """Making it fails if a public name has no docstring."""
    page = runpy.run_path(str(ROOT / "docs" / "api.py"))["page"]()
    assert text_of(PAGES["api.md"]).splitlines() == page.splitlines(), "Run python docs/api.py"


# The walk-through has commands between its examples, and a test of its own.
@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if examples(page) and name != "walk-through.md"])
def test_examples_print_what_their_comments_say(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    source, script = examples(PAGES[name]), tmp_path / "example.py"  # A kernel's source has to be in a file.
    script.write_text(source, encoding="utf-8")
    runpy.run_path(str(script))
    assert capsys.readouterr().out.splitlines() == re.findall(r"^ *print\(.*\)  # (.*)", source, re.M)


@pytest.mark.parametrize("name", PAGES)
def test_links_resolve(name):
    page = PAGES[name]
    for link in re.findall(r"\]\((?!https?:)(\S+?)\)", re.sub(r"`.*?`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    assert set(re.findall(r"\]\(docs/(\S+\.md)\)", prose(PAGES["README.md"]))) == PAGES.keys() - {"README.md"}
