"""`pentad devices`."""

from pentad.cli.options import JsonOption, print_json, print_table, units
from pentad.targets import get_device, list_devices


def devices(as_json: JsonOption = False) -> None:
    """List the devices that Pentad can run on."""
    found, default = list_devices(), get_device()
    if as_json:
        rows = [
            {
                "name": device.name,
                "description": device.description,
                "instruction_set": device.target.instruction_set,
                "units": device.target.units,
                "memory_bytes": device.memory_bytes,
                "default": device is default,
            }
            for device in found
        ]
        return print_json(rows)
    return print_table(
        ["Device", "Hardware", "Instructions", "Units", "Memory"],
        (
            [
                d.name + " (default)" * (d is default),
                d.description,
                d.target.instruction_set,
                units(d),
                f"{d.memory_bytes / 2**30:.0f} GiB",
            ]
            for d in found
        ),
    )
