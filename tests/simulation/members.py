"""The reference's loose scatter: what each item comes to, as if it ran alone and at no time."""

import itertools
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from simulation import flows as f
from simulation import scattering, script
from simulation.strands import Strand
from simulation.timeline import Fault, Line

if TYPE_CHECKING:
    from simulation.reference import Reference


class Fate(NamedTuple):
    """An item's result, or else its failure and the causes of that."""

    value: Any
    errors: tuple[tuple[str, str], ...] = ()
    final: bool = False

    def result(self) -> Any:
        fault = None
        for type, token in self.errors[::-1]:
            fault = Fault(type, token, final=self.final).after(fault)
        return fault or self.value


class _Alone(script.Script):
    def __init__(self, scenario: f.Scenario, mended: frozenset[Any]) -> None:
        super().__init__(scenario)
        self.mended, self.mendable, self.calls = mended, set(), 0

    def act(self, node: f.Node, seen: object, now: float) -> script.Act:
        self.calls += 1
        sick, well = (self.part(node, seen, mended=each) for each in (False, True))
        if sick != well:
            self.mendable.add((node.name, seen))
        return (well if (node.name, seen) in self.mended else sick)._replace(seconds=0.0)


@lru_cache(maxsize=4096)
def _alone(
    scenario: f.Scenario, step: f.Scatter, who: int, mended: frozenset[Any]
) -> tuple[Fate | None, _Alone]:
    from simulation.reference import Reference

    reference, fates = Reference(scenario, None), []
    reference.script, reference.attempt = _Alone(scenario, mended), 1
    strand, line = reference.root, Line(Line(None, 0.0), 0.0)
    strand.begin(step)

    async def work() -> None:
        try:
            if isinstance(step.body, f.Node):
                value = (await reference.calling.tries(step.body, (who, None), (), line)).token
            else:
                start = script.fresh(scenario.items, who=who)
                value = await scattering.item_flow(reference, strand, step, 0, start, line)
        except Fault as fault:
            fates.append(Fate(None, tuple(fault.chain()), fault.final))
        else:
            fates.append(Fate(value))

    reference.time.spawn(work())
    reference.time.run()
    return None if reference.time.doubt else fates[0], reference.script


def fates(scenario: f.Scenario, step: f.Scatter, who: int, attempt: int) -> set[Fate] | None:
    """All that an item may have come to by this attempt. None if it depends on time."""
    inside = list(f.walk(step.bodies()))
    flows = [step.body, *(getattr(each, "flow", getattr(each, "body", None)) for each in inside)]
    if attempt > 1 and any(isinstance(it, f.Flow) and (it.pre or it.post) for it in flows):
        return None  # a phase runs in each attempt, and sees how far the item had come
    for each in inside:
        if getattr(each, "timeout", None) and not isinstance(getattr(each, "body", each), f.Node):
            return None
        if attempt > 1 and isinstance(each, f.Scatter) and (each.loose or each.sources):
            return None
    found, tried = set(), [frozenset()]
    for mended in tried:
        fate, alone = _alone(scenario, step, who, mended)
        if fate is None or len(tried) > 32:
            return None
        found.add(fate)
        if attempt > 1:  # each failure was met either before it was mended, or after
            tried += {mended | {each} for each in alone.mendable} - set(tried)
    return found


async def scatter(reference: "Reference", strand: Strand, step: f.Scatter) -> str:
    """Where it is unsure, it goes on with one way that things could go."""
    scenario, time, attempt = reference.scenario, reference.time, reference.attempt
    strand.line.check()
    strand.line.touch(time.now)
    scattering.note_features(reference, step)
    if not (step.brisk or isinstance(reference.script, _Alone)):
        time.unsure("a loose scatter that takes time")
    if any(each.undo for each in f.walk(step.bodies())):
        time.unsure("members that owe an undo")
    supplies = script.supplies(step, scenario.items, strand.state["who"])
    if sum(map(bool, supplies)) > 1:
        time.unsure("sources that take turns")
    results, fatal = [], []
    for source, supply in itertools.zip_longest(step.sources, supplies):
        if source and source.raises is not None and attempt == 1:
            fatal.append(Fault("OSError"))
        for place, who in enumerate(supply):
            if source and place in source.bad and (attempt == 1 or step.on_error == "continue"):
                results.append(Fault("ValueError"))
                continue
            fate, alone = _alone(scenario, step, who, frozenset())
            reference.expected.parts += alone.calls
            if isinstance(reference.script, _Alone):
                reference.script.calls += alone.calls
            if fates(scenario, step, who, attempt) != {fate}:
                time.unsure("a member that may end in several ways")
            results.append(fate.result() if fate else 0)
    if step.on_error == "fail":
        fatal += [each for each in results if isinstance(each, Fault)]
    if len(fatal) > 1:
        time.unsure("members that fail at once")
    await time.pause(strand.line, time.now)
    if fatal:
        raise fatal[0]
    return scattering.harvest(reference, strand, step, results)
