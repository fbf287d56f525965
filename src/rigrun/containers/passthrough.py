"""Give a container the leased devices and no others, and spell them as it will count them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rigrun.config.containers import ContainerSpec
from rigrun.containers.engine import Engine
from rigrun.devices.device import Device
from rigrun.devices.protocol import Passthrough
from rigrun.devices.vendors import VENDORS


def arrange(devices: Sequence[Device], engine: Engine, spec: ContainerSpec) -> Passthrough:
    """The result's `options` are complete: they include those for its `files`."""
    if not devices:
        hiding = (pair for each in VENDORS.values() for pair in each.HIDE_FROM_CONTAINER.items())
        return Passthrough(env=dict(hiding))
    way = VENDORS[devices[0].kind].pass_through(devices, engine, spec)
    files = list(dict.fromkeys(way.files))
    options = [*(f"--device={file}" for file in files), *_groups(files, engine, spec)]
    return replace(way, options=[*options, *way.options])


def _groups(files: Sequence[Path], engine: Engine, spec: ContainerSpec) -> list[str]:
    """The options that let the container's user open the files."""
    if not (files and engine.kind == "podman" and engine.rootless and not engine.docker_client):
        owners = {file.stat().st_gid for file in files if file.exists()}
        return [f"--group-add={gid}" for gid in sorted(owners)]
    # In a user namespace a number is not the host's group, so the user's own groups are kept.
    # podman refuses `keep-groups` beside any other group, but not the annotation behind it.
    if any(option.startswith("--group-add") for option in spec.options):
        return ["--annotation=run.oci.keep_original_groups=1"]
    return ["--group-add=keep-groups"]
