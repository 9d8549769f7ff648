"""Runs a script in a new interpreter, which finds the package and these helpers as the tests do."""

import os
import subprocess
import sys


def output_of(script, **environment):
    """What it prints. It must end, and without an error."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def output_of_file(folder, source, **environment):
    """The same for a script with kernels, whose source has to be in a file."""
    (script := folder / "script.py").write_text(source)
    return output_of(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')", **environment)
