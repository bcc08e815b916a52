"""The profile of a correct case. On a device it can be the evidence of whose code ran: see `judge.own_code_meter`."""

import json
from collections import defaultdict

from pydantic import BaseModel, FiniteFloat

from fumehood.devices import ncu
from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.results.common import Text
from fumehood.results.kernels import KernelProfile, Profile
from fumehood.sandbox.endings import explain
from fumehood.sandbox.session import Session
from fumehood_agent.driver.protocol import PROFILE_FILE

_MOST_BYTES, _MOST_KERNELS, _MOST_COUNTERS = 4 << 20, 100, 32
_SHARES = ("occupancy", "memory_throughput", "compute_throughput")


class _Report(BaseModel):
    kernels: list[KernelProfile] = []
    counters: dict[Text, FiniteFloat] = {}


def wrapper_for(run: CaseRun, *, whole_program: bool) -> str:
    """A shell command with {command} in it; or nothing, if the driver and the agent collect all there is."""
    command = run.context.plan.templates[CANDIDATE].declaration.profile.run if run.device else "{command}"
    if command == "{command}":
        return ""
    return f"env FUMEHOOD_PROFILE={PROFILE_FILE} FUMEHOOD_PROFILE_ALL={'yes' if whole_program else 'no'} {command}"


def read_profile(run: CaseRun, session: Session, counters: dict[str, float] | None) -> Profile:
    """From a finished sandbox. `counters` are the agent's, for a program."""
    declaration = run.context.plan.templates[CANDIDATE].declaration
    if not session.finish().succeeded:
        detail = explain(session, "The profiled run")[1]
        remedy = declaration.probe.profiler.remedy_for(detail, default="")
        return Profile(tool=declaration.profile.tool if run.device else "counters", detail=f"{remedy} {detail}".strip())
    own, from_ncu = (session.workspace.read_plain(PROFILE_FILE + suffix, _MOST_BYTES) for suffix in (".json", ".csv"))
    try:
        report = _Report.model_validate(json.loads(own or "{}"))
        launches = report.kernels + [KernelProfile(**one) for one in ncu.launches((from_ncu or b"").decode())]
        kernels = _by_kernel(launches)
    except (ValueError, RecursionError) as error:
        return Profile(tool=declaration.profile.tool, detail=f"The profile cannot be read: {str(error)[:300]}")
    counted = {name[:100]: value for name, value in list((counters or report.counters).items())[:_MOST_COUNTERS]}
    return Profile(tool=declaration.profile.tool if kernels else "counters", kernels=kernels, counters=counted)


def _by_kernel(launches: list[KernelProfile]) -> list[KernelProfile]:
    """One entry for each kernel, the longest first. A share is the mean over its launches, weighted by their times."""
    groups = defaultdict(list)
    for launch in launches:
        groups[launch.name].append(launch)
    kernels = []
    for name, group in groups.items():
        seconds = sum(launch.seconds for launch in group)
        known = [share for share in _SHARES if seconds and all(getattr(one, share) is not None for one in group)]
        shares = {share: sum(getattr(one, share) * one.seconds for one in group) / seconds for share in known}
        kernels.append(KernelProfile(name=name, launches=len(group), seconds=seconds, **shares))
    return sorted(kernels, key=lambda kernel: -kernel.seconds)[:_MOST_KERNELS]
