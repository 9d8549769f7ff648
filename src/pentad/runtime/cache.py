"""Machine code on disk, keyed on the IR, the target and the compiler's own source."""

import contextlib
import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path

# How often this process has `compiled` a kernel, `loaded` one from disk, and `planned` a schedule.
counts: Counter[str] = Counter()
_DIGEST_BYTES = 32


def folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pentad")
    return Path(os.path.expanduser(os.environ.get("PENTAD_CACHE") or usual))


def optimizing() -> bool:
    """PENTAD_UNOPTIMIZED asks for slow code at once. That pays where each kernel runs once on little data."""
    return not os.environ.get("PENTAD_UNOPTIMIZED")


@cache
def _compiler_digest() -> bytes:
    digest = hashlib.sha256(metadata.version("llvmlite").encode())
    package = Path(__file__).parent.parent
    for part in ("ir", "runtime", "targets"):
        for path in sorted((package / part).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def cached(key: str, compile_: Callable[[], bytes]) -> bytes:
    """The stored code for `key`, or the result of `compile_`, which is then stored.

    An entry starts with its own digest, so a damaged one is compiled again. A folder that cannot be read or
    written costs only time.
    """
    path = folder() / hashlib.sha256(_compiler_digest() + f"{optimizing()} {key}".encode()).hexdigest()
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[_DIGEST_BYTES:]).digest() == entry[:_DIGEST_BYTES]:
            counts["loaded"] += 1
            return entry[_DIGEST_BYTES:]
    code = compile_()
    counts["compiled"] += 1
    with contextlib.suppress(OSError):
        _write_atomically(path, hashlib.sha256(code).digest() + code)
    return code


def _write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as staging:
        (staged := Path(staging, path.name)).write_bytes(data)
        staged.replace(path)
