"""Runs the `pentad` command in a process of its own or, which saves seconds, in this one."""

import contextlib
import io
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import pentad
from pentad.cli import main


def start(*arguments, entry=("-m", "pentad"), stdout=subprocess.PIPE, **variables):
    source = [str(Path(pentad.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    usual = {"PYTHONPATH": os.pathsep.join(source), "HF_HUB_OFFLINE": "1", "PYTHONIOENCODING": "utf-8"}
    env = os.environ | usual | {"PYTHONUNBUFFERED": "", "PENTAD_VERIFY": ""} | variables
    return subprocess.Popen([sys.executable, *entry, *arguments], stdout=stdout, stderr=subprocess.PIPE, env=env)


def finish(process):
    out, errors = process.communicate(timeout=600)
    assert b"Traceback" not in errors and b"Exception ignored" not in errors, errors.decode()
    return process.returncode, (out or b"").decode(errors="replace"), errors.decode()


def succeed(*arguments, **options):
    status, out, errors = finish(start(*arguments, **options))
    assert status == 0, errors
    return out, errors


def fail(*arguments, **options):
    status, out, errors = finish(start(*arguments, **options))
    assert status > 0 and not out
    return errors


def _run_here(arguments):
    with (
        mock.patch.object(sys, "argv", ["pentad", *map(str, arguments)]),
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as errors,
        pytest.raises(SystemExit) as ending,
    ):
        main()
    status = ending.value.code  # Python prints one that is a message.
    return status, out.getvalue(), errors.getvalue() + (status if isinstance(status, str) else "")


def succeed_here(*arguments):
    status, out, errors = _run_here(arguments)
    assert not status, errors
    return out


def fail_here(*arguments):
    status, out, errors = _run_here(arguments)
    assert status and not out
    return errors
