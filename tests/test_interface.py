"""What users rely on changes only on purpose: interface.txt lists it. Run this file to write that list again."""

import re
import runpy
import tomllib
from pathlib import Path

import typer

import pentad as pt
from pentad import extras
from pentad.cli import app
from pentad.graph.operators import Operators
from support.processes import output_of

ROOT = Path(__file__).parent.parent
LIST = Path(__file__).with_name("interface.txt")
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def names():
    """Those of the API reference, which takes them and their parameters from the code."""
    sections = re.split(r"^## `(.*)`$", runpy.run_path(str(ROOT / "docs" / "api.py"))["page"](), flags=re.M)
    for module, text in zip(sections[1::2], sections[2::2], strict=True):
        for listed, parameters in re.findall(r"^\| `([\w.`, ]+?)(\(.*?\))?` \|", text, re.M):
            yield from (f"{module}.{name}{parameters}" for name in listed.split("`, `"))
    special = (name for cls in (pt.Tensor, Operators) for name, x in vars(cls).items() if callable(x))
    yield from (f"pentad.Tensor.{name}" for name in special if name.startswith("__"))


def commands(command, words):
    if hasattr(command, "commands"):
        for name, inner in command.commands.items():
            yield from commands(inner, f"{words} {name}")
        return
    yield " ".join([words, *(each.name.upper() for each in command.params if each.param_type_name == "argument")])
    for each in command.params:
        if each.param_type_name == "option":
            flag, default = "/".join([*each.opts, *each.secondary_opts]), getattr(each.default, "value", each.default)
            yield f"{words} {flag}" + ("" if default is None or each.is_flag else f" = {default}")


def listing():
    from pentad.serve.server import Limits, Server  # A GPU's machine collects this file, and may lack the extra.

    routes = Server([], Limits(0, 1, 1))._application().router.routes()
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    manual = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    parts = {
        "Python": names(),
        "Commands": commands(typer.main.get_command(app), "pentad"),
        "Routes": (f"{route.method} {route.resource.canonical}" for route in routes if route.method != "HEAD"),
        "Variables": (name for name in re.findall(r'"(PENTAD_[A-Z_]+)"', sources) if name in manual),
        "Extras": EXTRAS,
    }
    return "\n".join(f"# {title}\n" + "".join(f"{x}\n" for x in sorted(set(lines))) for title, lines in parts.items())


def test_the_interface_is_the_listed_one():
    found, listed = (set(text.splitlines()) for text in (listing(), LIST.read_text(encoding="utf-8")))
    assert not listed - found, "Users' programs may break. If that is meant, run python tests/test_interface.py"
    assert not found - listed, "This would have to work from now on. If so, run python tests/test_interface.py"


def test_each_extra_is_installed_by_the_command_that_is_shown():
    declared = {name: [x for x in packages if "pentad" not in x] for name, packages in EXTRAS.items()}
    assert extras.PACKAGES | {"test": declared["test"]} == declared


WITHOUT_EXTRAS = """
import sys
sys.modules |= dict.fromkeys("aiohttp matplotlib mpi4py nccl prometheus_client pyopencl scipy torch".split())
sys.stderr = sys.stdout
import pentad as pt
import pentad.cli, pentad.dlp, pentad.models, pentad.onnx, pentad.parallel
from pentad.parallel import job, nccl
from pentad.profiler.plot import new_figure

def command(*words):
    pentad.cli.app(words, standalone_mode=False)

command("bench", "gemm", "--help")
opencl, plot, serve = lambda: pt.device("opencl"), lambda: new_figure(1, 1), lambda: command("serve", "x")
for use in (job.Job, nccl._library, opencl, plot, serve):
    try:
        use()
    except pt.errors.PentadError as error:
        print(error)
"""


def test_a_missing_extra_names_its_command():
    printed = output_of(WITHOUT_EXTRAS)
    assert re.findall(r"pip install .*", printed) == list(map(extras.install_command, extras.PACKAGES))


if __name__ == "__main__":
    LIST.write_text(listing(), encoding="utf-8")
