"""The manual stays true: the reference matches the code, the examples print what they say, and links resolve."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

import pentad as pt
from pentad.lang import accelerator

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PUBLIC = {
    "pentad": pt,
    "pentad.random": pt.random,
    "pentad.fft": pt.fft,
    "pentad.linalg": pt.linalg,
    "pentad.blas": pt.blas,
    "pentad.nn": pt.nn,
    "pentad.nn.functional": pt.nn.functional,
    "pentad.nn.init": pt.nn.init,
    "pentad.optim": pt.optim,
    "pentad.parallel": pt.parallel,
    "pentad.models": pt.models,
    "pentad.onnx": pt.onnx,
    "pentad.onnx.backend": pt.onnx.backend,
    "pentad.dlp": pt.dlp,
    "pentad.lang": pt.lang,
    "pentad.lang.accelerator": accelerator,
    "pentad.errors": pt.errors,
}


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


def reference(module):
    """The names in the first column of a module's tables, each with its parameters if it shows them."""
    section = text_of(PAGES["api.md"]).split(f"\n## `{module}`\n")[1].split("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (.*?) \|", section, re.M))
    entries = (re.fullmatch(r"(\w+)(\(.*\))?", code) for code in re.findall(r"`(.*?)`", cells))
    return dict(entry.groups() for entry in entries if entry)


def parameters(function):
    signature = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


@pytest.mark.parametrize("name", PUBLIC)
def test_the_reference_lists_exactly_the_public_names(name):
    members = {member: getattr(PUBLIC[name], member) for member in PUBLIC[name].__all__}
    modules = {member for member, value in members.items() if inspect.ismodule(value)}
    assert {f"{name}.{member}" for member in modules} <= PUBLIC.keys()
    assert reference(name).keys() == members.keys() - modules


@pytest.mark.parametrize("name", PUBLIC)
def test_the_reference_shows_the_real_parameters(name):
    shown = {member: text for member, text in reference(name).items() if text}
    assert shown == {member: parameters(getattr(PUBLIC[name], member)) for member in shown}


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
