"""What makes sides less comparable than their figures suggest."""

from collections.abc import Sequence

from fumehood.report.comparison.rules import ComparisonRules, Trait
from fumehood.report.comparison.sides import Side
from fumehood.report.figures import counted, some_of

_COMMON_TRAITS: dict[str, Trait] = {"The versions of fumehood differ": lambda result: [result.host.fumehood]}


def warnings_about(rules: ComparisonRules, sides: Sequence[Side], tolerance: float) -> list[str]:
    warnings = []
    if not rules.has_same_hardware(*sides):
        warnings.append(f"The hardware differs, so times say little about the code. {_who_has(sides, rules.hardware)}")
    for warning, trait in {**rules.traits, **_COMMON_TRAITS}.items():
        if len({value for side in sides for result in side.results for value in trait(result)}) > 1:
            warnings.append(f"{warning}. {_who_has(sides, trait)}")
    keys = [set(side.trials) for side in sides]
    if (shared := len(set.intersection(*keys))) < (total := len(set.union(*keys))):
        remark = "The ranking takes each side's own, and the differences only those that are paired."
        warnings.append(f"Of {counted(total, rules.noun)}, {shared:,} were scored on every side. {remark}")
    for side in sides:
        warnings += [f"{side.name}: {one.id} is {one.state}." for one in side.results if one.state != "done"]
        warnings += rules.warnings(sides[0], side, tolerance)
        if side.faults:
            warnings.append(f"{side.name} has {counted(side.faults, rules.fault_noun)}, which no figure counts.")
        if side.withheld:
            withheld = counted(len(side.withheld), rules.noun)
            warnings.append(f"{side.name} has no mean time or speedup: a busy host kept {withheld} from being timed.")
    return warnings


def _who_has(sides: Sequence[Side], trait: Trait) -> str:
    values = {side.name: sorted({value for result in side.results for value in trait(result)}) for side in sides}
    return some_of([f"{name} has {' and '.join(found[:3])}" for name, found in values.items()], 4) + "."
