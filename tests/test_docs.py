"""The manual stays true: the reference matches the code, the examples print what they say, and links resolve."""

import functools
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest
import typer

import pentad as pt
from pentad import targets
from pentad.cli import app

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
OWN_TESTS = "tour.md", "walk-through.md"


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


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example in the root of the clone, and gives what it printed."""

    def run(source):
        (script := tmp_path / "example.py").write_text(source, encoding="utf-8")  # A kernel's source is in a file.
        runpy.run_path(str(script))
        return capsys.readouterr().out

    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with mock.patch.dict(targets.BACK_ENDS):  # One page adds its own.
        yield run


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if examples(page) and name not in OWN_TESTS])
def test_examples_print_what_their_comments_say(name, run):
    source = examples(PAGES[name])
    assert run(source).splitlines() == re.findall(r"^ *print\(.*\)  # (.*)", source, re.M)


def without_numbering(text):
    """Any change to a kernel numbers its values anew, and moves its registers and addresses."""
    return " ".join(re.sub(r"-?\d+\(%[%\w,]+\)|%[a-z]*\d+", "%", text).split())


def test_the_tour_shows_real_output(run):
    blocks = re.findall(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", text_of(PAGES["tour.md"]), re.M | re.S)
    outputs = run("print(end='\\0')\n".join(source for source, _ in blocks)).split("\0")
    for (_, excerpt), output in zip(blocks, outputs, strict=True):
        assert bool(excerpt) == bool(output)
        rest = without_numbering(output)
        for piece in filter(None, map(without_numbering, re.split("[…\n]", excerpt))):
            assert piece in rest, f"The tour shows `{piece}`, but the code prints:\n{output[:4000]}"
            rest = rest.partition(piece)[2]


@pytest.mark.parametrize("name", PAGES)
def test_the_names_that_a_page_mentions_exist(name):
    modules = {"pt": pt, "pl": pt.lang, "nn": pt.nn, "optim": pt.optim, "parallel": pt.parallel}
    for module, path in re.findall(rf"`({'|'.join(modules)})((?:\.\w+)+)", prose(PAGES[name])):
        assert functools.reduce(getattr, path.split(".")[1:], modules[module]) is not None


@pytest.mark.parametrize(
    "page", [*PAGES.values(), *ROOT.glob("[es]*/**/README.md")], ids=lambda x: "/".join(x.parts[-2:])
)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)(\S+?)\)", re.sub(r"`.*?`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("name", PAGES)
def test_the_commands_that_a_page_mentions_take_their_flags(name):
    for line in re.findall(r"(?:^|`)pentad ([^`#\n]*)", text_of(PAGES[name]).replace("\\\n", ""), re.M):
        command, words = typer.main.get_command(app), line.partition(" -- ")[0].split()
        while words and hasattr(command, "commands") and words[0].islower():
            command = command.commands[words.pop(0)]
        flags = {"--help", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}
        assert {word for word in words if word.startswith("--")} <= flags, line


def test_the_readme_links_to_every_page():
    assert set(re.findall(r"\]\(docs/(\S+\.md)\)", prose(PAGES["README.md"]))) == PAGES.keys() - {"README.md"}
