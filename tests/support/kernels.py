"""Launches users' kernels on copies of NumPy arrays, and compiles them for targets that are not here."""

import uuid

import numpy as np

import pentad as pt
from pentad.lang.specialize import Template
from pentad.runtime.view import Form
from pentad.targets.cpu.device import CpuDevice


def new_cpu(target):
    """A device that shares no plan with another, as it would by its name."""
    device = CpuDevice(target)
    device.key = uuid.uuid4().hex
    return device


def launch(bound_kernel, device, *arguments, **options):
    """Runs `kernel[grid]` on tensors made from the arrays among the arguments, and returns their new values."""
    given = [pt.asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in arguments]
    bound_kernel(*given, **options)
    return [x.numpy() for x in given if isinstance(x, pt.Tensor)]


def _views(x):
    if isinstance(x, tuple | list):
        return tuple(map(_views, x))
    return Form.of_numpy(x).view() if isinstance(x, np.ndarray) else x


def traced(kernel, target, *arguments, threads=128, **constants):
    """The IR of a kernel for these arguments."""
    template = Template(kernel.__wrapped__, kernel._template.level, is_users=True)
    return template.bind(target, 1, *_views(arguments), threads=threads, **constants).kernel
