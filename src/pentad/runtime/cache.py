"""Machine code on disk, keyed on the IR, the target and the compiler's own source."""

import contextlib
import hashlib
import os
import re
import secrets
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path

import llvmlite

from pentad.errors import ArgumentError

# How often this process has `compiled` a kernel, `loaded` one from disk, and `planned` a schedule.
counts: Counter[str] = Counter()
_DIGEST_BYTES = 32
_ENTRY = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")  # With the ending while it is being written.
# Listing the folder is slow. So a process makes room for a share of the limit, and lists again once it has used that.
_LOOKS = 16
_allowances: dict[Path, int] = {}


def folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pentad")
    return Path(os.path.expanduser(os.environ.get("PENTAD_CACHE") or usual))


def size_limit() -> int:
    asked = os.environ.get("PENTAD_CACHE_MB") or "256"
    if not asked.isdecimal():
        raise ArgumentError(f"PENTAD_CACHE_MB must be a whole number of megabytes, not {asked!r}.")
    return int(asked) << 20


def optimizing() -> bool:
    """PENTAD_UNOPTIMIZED asks for slow code at once. That pays where each kernel runs once on little data."""
    return not os.environ.get("PENTAD_UNOPTIMIZED")


@cache
def _compiler_digest() -> bytes:
    digest = hashlib.sha256(llvmlite.__version__.encode())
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
            with contextlib.suppress(OSError):
                os.utime(path)  # The entries that were used longest ago are the first to go.
            return entry[_DIGEST_BYTES:]
    code = compile_()
    counts["compiled"] += 1
    with contextlib.suppress(OSError):
        _store(path, hashlib.sha256(code).digest() + code)
    return code


def _store(path: Path, data: bytes) -> None:
    if (size := _on_disk(len(data))) > (limit := size_limit()):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if _allowances.get(path.parent, 0) < size:
        _allowances[path.parent] = max(size, limit // _LOOKS)
        _trim(path.parent, limit - _allowances[path.parent])
    _allowances[path.parent] -= size
    staged = path.with_suffix(f".{secrets.token_hex(8)}")
    try:
        staged.write_bytes(data)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def _on_disk(nbytes: int) -> int:
    return -(-nbytes // 4096) * 4096


def _trim(place: Path, most: int) -> None:
    """Removes the oldest entries, until the rest have at most so many bytes. Other files in the folder stay."""
    entries = []
    for file in os.scandir(place):
        if _ENTRY.fullmatch(file.name):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                status = file.stat()
                entries.append((status.st_mtime_ns, _on_disk(status.st_size), file.path))
    for _, size, path in sorted(entries, reverse=True):
        if (most := most - size) < 0:
            with contextlib.suppress(OSError):
                os.remove(path)
