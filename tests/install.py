"""Installs the last commit as a stranger would, from a wheel and from a git URL, and runs the demo.

    python tests/install.py [PYTHON ...]

Each installation gets a new environment outside the clone, an empty kernel cache, and a PATH with nothing but git.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_BYTES = 450e6


def run(*command, fails=False, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert bool(done.returncode) == fails, f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}"
    return done.stderr if fails else done.stdout.strip()


def built_wheel(url, folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, url)
    (wheel,) = folder.glob("pentad-*-py3-none-any.whl")
    sources = run("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=ROOT / "src").splitlines()
    with zipfile.ZipFile(wheel) as archive:
        assert not (missing := {*sources, "pentad/py.typed"} - {*archive.namelist()}), f"The wheel lacks {missing}."
    return wheel


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and not path.is_symlink())


def check(python, source, folder):
    (tools := folder / "tools").mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PENTAD"))}
    options = {"cwd": folder, "env": variables | {"PATH": str(tools), "PENTAD_CACHE": str(folder / "cache")}}
    environment, programs = folder / "environment", folder / "environment" / "bin"

    run(shutil.which(python) or python, "-m", "venv", environment, **options)
    empty = size(environment)
    run(programs / "pip", "install", source, **options)
    installed = size(environment) - empty
    accuracy = json.loads(run(programs / "pentad", "demo", "--json", **options))["accuracy"]
    assert 'pip install "aiohttp' in run(programs / "pentad", "serve", "model.onnx", fails=True, **options)
    version, route = run(programs / "python", "--version", **options), "wheel" if isinstance(source, Path) else "git"
    print(f"{version}, from {route}: {installed / 1e6:.0f} MB, accuracy {accuracy:.1%}", flush=True)
    assert accuracy > 0.95 and installed < MOST_BYTES


def main(pythons):
    url = f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT)}"
    with tempfile.TemporaryDirectory() as wheels:
        for source in (built_wheel(url, Path(wheels)), url):
            for python in pythons:
                with tempfile.TemporaryDirectory() as folder:
                    check(python, source, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
