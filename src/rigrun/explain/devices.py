"""One of the machine's devices as the cause."""

import itertools

from rigrun.devices import vendors
from rigrun.devices.device import Device
from rigrun.explain import reproducing
from rigrun.explain.tally import Tally, contrast
from rigrun.explain.trials import Subject
from rigrun.model.explanation import Explanation

Devices = tuple[Device, ...]


def faulty(subject: Subject, elsewhere: Tally) -> Explanation | None:
    """For a test that has failed alone. `elsewhere` gets the results on devices where it passed."""
    own, width = subject.devices, len(subject.devices)
    ring = [*own, *(device for device in subject.lab.devices if device not in own)]
    if len(ring) == width:
        return None
    others = [tuple((ring * 2)[first : first + width]) for first in range(1, len(ring))]
    first_tries = {place: subject.trial(on=place) for place in others}
    good = [place for place, case in first_tries.items() if case and case.outcome == "passed"]
    if not good:
        return None
    turns = itertools.cycle(good)
    elsewhere.add(first_tries[good[0]])
    if not (there := contrast(subject.alone, lambda: subject.trial(on=next(turns)), elsewhere)):
        return None
    cleared = [device for device in ring if any(device in place for place in good)]
    culprits = [device for device in own if device not in cleared] or list(own)
    evidence = [f"On {_names(own)}, it {there}.", f"On {_names(tuple(cleared))}, it {elsewhere}."]
    if width == 1:  # Wider places overlap with the test's own, so a failure there says nothing.
        bad = [place for place, case in first_tries.items() if subject.fails_alike(case)]
        evidence += [f"It also failed once on {_names(place)}." for place in bad]
    culprit = ", ".join(f"{device.label} ({device.uuid})" for device in culprits)
    command = reproducing.command(subject.failure, env=vendors.pin(own[0].kind, own))
    return subject.failure.explained("device", culprit, command, evidence)


def _names(devices: Devices) -> str:
    return ", ".join(device.label for device in devices)
