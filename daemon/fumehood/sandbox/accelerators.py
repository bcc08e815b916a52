"""Which devices a template gets, and whether its sandboxes can open them."""

import os
import re
import stat
from pathlib import Path

from fumehood.devices.device import Device, Tool
from fumehood.devices.tools import NVIDIA, NoDevices, list_devices, template_tool
from fumehood.errors import HarnessError
from fumehood.sandbox.staging import SANDBOX_UID
from fumehood.sandbox.template import DeviceChoices


def tools_of(choices: DeviceChoices, runtime: Path) -> list[Tool]:
    own = [template_tool(choices.list, choices.health, runtime / "template")] if choices.list else []
    return [NVIDIA] * choices.nvidia + own


def find_devices(choices: DeviceChoices, runtime: Path, model: str) -> tuple[Tool | None, list[Device]]:
    """A device is of the `model` if its name has each of those words, so that A10 is no A100."""
    tool, devices = _first_kind(choices, runtime)
    fitting = [device for device in devices if _words(model) <= _words(device.name)]
    if model and not fitting:
        present = ", ".join(sorted({device.name for device in devices})) or "none"
        raise HarnessError(
            f"No device is of the model {model!r}. The template has here: {present}.", "Ask for another."
        )
    return tool, fitting


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.casefold()))


def _first_kind(choices: DeviceChoices, runtime: Path) -> tuple[Tool | None, list[Device]]:
    """The first kind that the host has. The CPU stands in for devices that are absent, never for broken ones."""
    absence = NoDevices("The template names no device.", 'Give it [device] list, or cpu = "timed".')
    for tool in tools_of(choices, runtime):
        try:
            return tool, list_devices(tool)
        except NoDevices as error:
            absence = error
        except HarnessError as error:
            instead = " To run on the CPU instead, give --devices none." * (choices.cpu != "no")
            raise HarnessError(error.cause, (error.remedy + instead).strip()) from None
    if choices.cpu == "no":
        raise absence
    return None, []


def check_nodes(device: Device) -> None:
    for node in device.nodes:
        if not os.path.exists(node):
            remedy = "Run `nvidia-modprobe -u -c 0` as root." if "nvidia-uvm" in node else "Load its driver."
            raise HarnessError(f"{device.id} is hidden: {node} is missing.", f"{remedy} In a container, pass it in.")
        if not (_is_open_to_sandboxes(os.stat(node)) if os.geteuid() == 0 else os.access(node, os.R_OK)):
            remedy = "Make it readable and writable by its group, and run fumehood in that group or as root."
            raise HarnessError(f"{device.id} is hidden: sandboxes may not open {node}.", remedy)


def _is_open_to_sandboxes(status: os.stat_result) -> bool:
    by_group = status.st_gid and status.st_mode & stat.S_IRGRP
    return bool(status.st_mode & stat.S_IROTH or by_group or status.st_uid == SANDBOX_UID)
