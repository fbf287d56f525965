"""The devices that a pipeline holds from its start to its end."""

from rigrun.base import text
from rigrun.base.errors import MachineError
from rigrun.devices import leases, waiting
from rigrun.devices.inventory import Inventory
from rigrun.model.events import Emit
from rigrun.model.span import Span, recorded
from rigrun.pipeline.plan import Plan
from rigrun.schedule.jobs import needs_of


def acquire(plan: Plan, inventory: Inventory, emit: Emit) -> leases.Lease:
    """The lease is empty if the suites lease for themselves."""
    pipeline, devices = plan.pipeline, inventory.sound
    if not (plan.holds_devices and inventory.devices):
        return leases.Lease()
    least = most = pipeline.devices if isinstance(pipeline.devices, int) else len(devices)
    if most > len(devices) or not devices:
        wanted = text.plural(max(most, 1), "device")
        raise MachineError(
            f"{plan.name} needs {wanted}, and this machine has {len(devices)} usable"
        )
    if not pipeline.devices:  # A suite that needs more than there are fails by itself.
        least = min(most, max(needs_of(suite, most).devices for suite in plan.suites))
    with recorded(Span("devices", "lease devices"), emit):
        return waiting.acquire(
            devices, least=least, most=most, wait=pipeline.wait, purpose=plan.name
        )
