"""Building takes work in proportion to the depth, up to a limit that is told."""

import sys

import pytest

from anabranch import Engine, Flow, FlowError, Goto, Group, Loop, Scatter, Split, Try, node


@node
async def count(state: dict, *, by: int = 1) -> None:
    state["n"] = state.get("n", 0) + by


KINDS = {
    "group": lambda name, body: Group(name, body),
    "unnamed try": lambda _, body: Try(body),
    "loop": lambda name, body: Loop(body, until=lambda state: True, name=name),
    "split": lambda name, body: Split({"only": body}, name=name),
    "route": lambda name, body: count.named(name).route({"done": body}),
    "scatter": lambda name, body: Scatter("items", body, name=name),
}


def nested(kind, depth):
    body = [count.with_(by=2)]
    for level in range(depth):
        body = [KINDS[kind](f"level {level}", body)]
    return Flow("deep", dict, body)


def calls(build):
    events = []
    sys.setprofile(lambda _, event, __: events.append(event))
    try:
        build()
    finally:
        sys.setprofile(None)
    return events.count("call")


@pytest.mark.parametrize("kind", ["group", "loop", "route"])
def test_ten_times_the_depth_is_ten_times_the_work(kind):
    nested(kind, 1)
    assert calls(lambda: nested(kind, 100)) < 11 * calls(lambda: nested(kind, 10))


@pytest.mark.parametrize("kind", KINDS)
async def test_a_flow_at_the_limit_runs(kind, tmp_path):
    async with Engine(tmp_path) as engine:
        run = await engine.run(nested(kind, 128), {"items": []})
    assert run.state.get("n") == {"route": 130, "scatter": None}.get(kind, 2)


@pytest.mark.parametrize("depth", [129, 2000])
@pytest.mark.parametrize("kind", KINDS)
def test_a_flow_past_the_limit_is_refused(kind, depth):
    with pytest.raises(FlowError, match=r"nested more than 128 deep\. Make an inner part a Flow"):
        nested(kind, depth)


def test_a_chain_of_embedded_flows_has_a_limit(monkeypatch):
    monkeypatch.setattr("anabranch.authoring.building.MAX_DEPTH", 3)
    flow = Flow("0", dict, [count])
    for level in "123":
        flow = Flow(level, dict, [flow])
    with pytest.raises(FlowError, match="embeds flows more than 3 deep"):
        Flow("4", dict, [flow])


def test_a_jump_from_the_bottom_makes_its_target_reachable():
    body = [Goto("after")]
    for level in range(3):
        body = [Group(f"level {level}", body)]
    assert Flow("jump", dict, [*body, Goto("end"), count.named("after"), count.named("end")])
