"""What a diagram holds. tests/test_pictures.py has Graphviz draw it."""

import re
from typing import Any

import pytest
from simulation.build import Builder
from simulation.explore import scenario_of
from support import Box, say
from test_graphs import Wiring

from anabranch import (
    Break,
    Continue,
    Embed,
    End,
    Flow,
    Goto,
    Group,
    Loop,
    Retry,
    Scatter,
    Secret,
    Sleep,
    Split,
    Try,
    Wait,
    node,
)
from anabranch.formats.diagrams.diagram import Diagram
from anabranch.formats.diagrams.dot import to_dot
from anabranch.formats.diagrams.mermaid import to_mermaid
from anabranch.formats.diagrams.parts import Cluster
from anabranch.model import graph as g


def draw(steps, **phases):
    return Diagram(Flow("f", Box, steps, **phases).definition)


def parts(diagram):
    return [part for _, part in diagram.root.walk() if part is not None]


def path(part):
    """Its title after those of the clusters around it. A point is a dot, or two at the foot."""
    if part.within is None:
        return ""
    if isinstance(part, Cluster):
        own = f"{part.kind} {part.title}".strip()
    else:
        own = part.title or ("." if part is part.within.first else "..")
    return f"{path(part.within)}/{own}".lstrip("/")


def arrows(diagram, *styles):
    ids = [part.id for part in parts(diagram)]
    assert len(set(ids)) == len(ids), "an id is used twice"
    return {
        (path(each.source), path(each.target), each.label)
        for each in diagram.arrows
        if each.style in (styles or ("route", "failure", "aside"))
    }


def notes(diagram):
    return {path(part): part.notes for part in parts(diagram)}


def test_ports_label_arrows_and_a_goto_leads_back():
    a = say("a")
    diagram = draw([a, Wait("w", timeout=5).route({"timeout": Goto(a)}), End("over")])
    assert arrows(diagram) == {
        ("start", "a", ""),
        ("a", "w", ""),
        ("w", "a", "timeout"),
        ("w", "over", "done"),
    }


def test_a_failure_has_an_arrow_of_its_own_kind():
    diagram = draw([say("a").route({"failed": say("b")}), Try(say("c"), fallback={"log": []})])
    assert arrows(diagram, "failure") == {("a", "b", "failed"), ("try", "fallback", "failed")}
    assert {("try", "done", ""), ("fallback", "done", "")} <= arrows(diagram)
    assert re.search(r"linkStyle \d+,\d+ stroke", to_mermaid(diagram))


def test_a_crowd_of_arrows_to_one_step_leads_to_signposts():
    def targets(count):
        steps = [say(f"a{n}").route({"failed": Goto("h")}) for n in range(count)]
        return sorted(target for _, target, _ in arrows(draw([*steps, End(), say("h")]), "failure"))

    assert targets(12) == ["h"] * 12
    assert targets(13) == ["go to h"] * 12 + ["h"]


def test_a_split_holds_its_branches_and_needs_leads_from_one_to_another():
    branches = {"x": [say("a"), say("b")], "y": say("c").route({"failed": End("bad")}), "z": []}
    assert arrows(draw(Split(branches, needs={"y": ["x"]}, name="s"))) == {
        ("start", "split s", ""),
        ("split s/.", "split s/a", "x"),
        ("split s/.", "split s/c", "y"),
        ("split s/.", "split s/..", "z"),
        ("split s/a", "split s/b", ""),
        ("split s/b", "split s/c", "needs x"),
        ("split s/b", "split s/..", ""),
        ("split s/c", "split s/..", ""),
        ("split s/c", "split s/bad", "failed"),
        ("split s", "done", ""),
    }


def test_splits_nest_and_what_a_branch_jumps_to_stays_outside():
    inner = Split({"p": say("a").route({"failed": Goto("c")}), "q": say("b")}, name="in")
    found = notes(draw([Split({"x": inner, "y": []}, name="out"), say("c")]))
    assert {"split out/split in/a", "split out/split in/b", "c"} <= found.keys()


def test_splits_and_gathers_that_do_not_nest_are_boxes():
    wiring = Wiring()
    wiring.nodes(a="j", b="j", c="j")
    wiring.placements.append(g.Split(id="s", routes={"b": "b", "c": "c"}, gather="j"))
    wiring.gather("j", "end")
    assert {
        ("..", "a", "a"),
        ("..", "split s", "s"),
        ("split s", "b", "b"),
        ("a", "gather j", ""),
        ("b", "gather j", ""),
    } <= arrows(Diagram(wiring.flow("a", "s").definition))


def test_a_try_its_handlers_and_the_phases_are_clusters():
    guarded = Try(say("a"), catch=say("b"), finally_=say("c"), name="t")
    diagram = draw(guarded, pre=say("p"), post=say("q"))
    assert arrows(diagram) == {
        ("start", "pre", ""),
        ("pre", "try t", ""),
        ("try t", "catch", "failed"),
        ("try t", "finally", ""),
        ("catch", "finally", ""),
        ("finally", "done", ""),
        ("done", "post", ""),
    }
    boxes = {path(part) for part in parts(diagram) if not isinstance(part, Cluster)}
    assert boxes == {"start", "pre/p", "try t/a", "catch/b", "finally/c", "done", "post/q"}


def test_a_catch_that_ends_the_flow_leads_nowhere_else():
    found = arrows(draw([Try(say("a"), catch=End("bad", failed=True)), say("b")]))
    assert {source for source, target, _ in found if target == "b"} == {"try"}


def test_a_try_that_handles_nothing_is_a_group():
    steps = [Group("g", say("a"), on_error="continue"), Try(say("b"), timeout=7200)]
    found = notes(draw([*steps, Try(say("c"), retry=Retry(3))]))
    assert found["group g"] == ["goes on after errors"]
    assert (found["group"], found["try"]) == (["timeout 2 h"], ["3 tries"])


def test_a_jump_from_within_a_cluster_to_itself_leads_to_its_first_step():
    found = arrows(draw(Group("g", [say("a"), say("b").route({"failed": Goto("g")})])))
    assert ("group g/b", "group g/a", "failed") in found


def test_break_leaves_the_loop_and_continue_goes_back():
    diagram = draw(Loop(say("a").route({"done": Break(), "failed": Continue()}), name="l"))
    loop = next(part for part in parts(diagram) if isinstance(part, Cluster))
    after = {each.source.title: each.target for each in diagram.arrows}
    [repeat] = (each for each in diagram.arrows if each.back)
    assert after["break"] is loop.last
    assert (after["continue"], loop.first) == (repeat.source, repeat.target)


def test_a_small_flow_is_drawn_at_each_place_that_holds_it():
    inner = Flow("inner", Box, [say("a")])
    found = notes(draw([inner.named("one"), inner, Scatter("items", inner, name="s")]))
    assert {"flow one/a", "flow inner/a", "scatter s/flow inner/a"} <= found.keys()
    assert (found["flow one"], found["flow inner"]) == (["inner"], [])
    assert "flow one/done" not in found


def test_terminals_that_are_ports_are_drawn():
    inner = Flow("inner", Box, [say("a").route({"failed": End("no")}), End("yes")])
    found = arrows(draw(inner.route({"yes": [], "no": say("b")})))
    assert {("flow inner/a", "flow inner/no", "failed"), ("flow inner", "b", "no")} <= found


def test_candidates_stand_side_by_side():
    one, two = (Flow(name, dict, [Sleep(1)]) for name in ("one", "two"))
    diagram = Diagram(Flow("f", dict, Embed([one, two], by="kind", name="e")).definition)
    assert {("flow e/.", f"flow e/flow {name}", "") for name in ("one", "two")} <= arrows(diagram)
    assert notes(diagram)["flow e"] == ["one of 2, by kind"]


def test_a_flow_that_embeds_itself_is_one_box_there():
    diagram = draw([say("a").route({"failed": End()}), Embed("f", name="again")])
    assert notes(diagram)["again"] == ["f", "recursion"]


def test_flows_that_embed_each_other_many_times_do_not_multiply():
    flow = Flow("leaf", Box, [say("a")])
    for level in range(12):
        flow = Flow(f"level{level}", Box, [flow.named(f"copy{copy}") for copy in range(3)])
    found = parts(Diagram(flow.definition))
    assert 10 < len(found) < 100
    assert any(getattr(part, "shape", "") == "flow" for part in found)


def test_an_undo_is_a_cluster_beside_its_step():
    diagram = draw([Group("t", say("a").undo([say("b"), say("c")])).undo(say("d"))])
    assert arrows(diagram, "aside") == {("group t/a", "group t/undo", ""), ("group t", "undo", "")}
    assert ("group t/undo/b", "group t/undo/c", "") in arrows(diagram)


def test_a_hand_off_leads_to_one_box_for_the_next_flow():
    diagram = draw([say("a"), End("over", start=Flow("next", Box, [say("b")]))])
    assert arrows(diagram) == {("start", "a", ""), ("a", "over", ""), ("over", "next", "starts")}
    assert '[["next<br>a new run"]]' in to_mermaid(diagram)
    assert "peripheries=2" in to_dot(diagram)


def test_names_are_short_and_a_node_is_named_where_its_id_differs():
    long = "fetch_" + "everything_" * 500 + "now"
    steps = [say("urn:x:dag:chat/node/respond"), say("https://x.test/n#b").named("c"), say(long)]
    diagram = draw(steps)
    found = notes(diagram)
    assert (found["respond"], found["c"]) == ([], ["b"])
    assert re.search(
        r'"fetch_everything_everything_<br>[^"]{20,60}now"',
        to_mermaid(diagram).replace("#95;", "_"),
    )


def test_labels_are_escaped():
    name = 'a"]\\N <b>&amp;#1; `x` |\n%%'
    diagram = draw(Split({name: Try(say(name + "!"), name=name)}, name="end"))
    chart = to_mermaid(diagram).partition("classDef")[0]
    unquoted = re.sub(r'"[^"\n<`|%\\]*"', "", chart)
    assert not set(unquoted) & set('"\\&`%')
    assert "a#34;#93;#92;N #60;b#62;#38;amp#59;#35;1#59;" in chart
    assert r"label=<a&quot;]\\N &lt;b&gt;&amp;amp;#1; `x` | %%!>" in to_dot(diagram)


def test_a_flow_of_5000_placements_is_written_in_full():
    steps = [Split({"x": say(f"a{n}"), "y": say(f"b{n}")}) for n in range(1250)]
    diagram = draw(steps)
    assert to_dot(diagram).count("subgraph") == to_mermaid(diagram).count("subgraph") == 1250


@pytest.mark.parametrize("seed", range(60))
def test_every_node_of_a_generated_flow_is_drawn_and_every_arrow_has_its_ends(seed):
    flow = Builder(scenario_of(seed)).main
    diagram = Diagram(flow.definition)
    found = parts(diagram)
    nodes = {each.id for each in flow.definition.model.walk() if isinstance(each, g.Single)}
    assert nodes <= {part.title for part in found}
    for source, target, *_ in diagram.arrows:
        assert {source, target} <= set(found)
        for one, other in ((source, target), (target, source)):
            assert not (isinstance(one, Cluster) and one.holds(other))


@node(name="call")
def call(state, *, url: str = "", text: Any = "", api_key: str = "", login: Secret | str = ""):
    pass


@pytest.mark.parametrize(
    ("parameters", "hint"),
    [
        ({"text": "later", "url": "https://me:pw@x.test/T0/B0?sig=1"}, "url: x.test"),
        ({"url": "{{ state.base }}/T0/B0"}, "url: state.base"),
        ({"url": "x.test/T0/B0"}, None),
        ({"text": "see postgres://me:pw@db.test/a"}, "text: db.test"),
        ({"text": "{{ state.n > 3 }}"}, "text: state.n > 3"),
        ({"text": "hello\n{{ state.name }}"}, "text: hello {{ state.name }}"),
        ({"text": {"total": "private", "n": 1}}, "text: total, n"),
        ({"text": ["private", 2]}, "text: 2 in a list"),
        ({"text": 3}, "text: 3"),
        ({"text": "pass 2"}, "text: pass 2"),
        ({"text": "password=abc"}, None),
        ({"text": "Bearer abc"}, None),
        ({"text": "sk_a1b2c3d4e5f6g7h8i9"}, None),
        ({"text": Secret("MINE")}, None),
        ({"api_key": "abc"}, None),
        ({"api_key": "{{ state.key }}"}, "api_key: state.key"),
        ({"login": "abc"}, None),
    ],
)
def test_the_first_parameter_is_hinted_at_unless_it_may_be_a_credential(parameters, hint):
    diagram = Diagram(Flow("f", dict, call.with_(**parameters).named("call")).definition)
    assert notes(diagram)["call"] == ([hint] if hint else [])


def test_conditions_are_shown():
    def is_empty(state):
        return not state

    loop = Loop([], skip=is_empty, until="{{ state.n > 3 }}", name="l")
    found = notes(Diagram(Flow("f", dict, loop).definition))
    assert found["loop l"] == ["skip if is_empty", "until state.n > 3"]


def test_a_flow_with_prepare_is_one_box():
    def prepare(outer, *, size: int):
        return Box()

    inner = Flow("inner", Box, [say("a")], prepare=prepare)
    assert notes(draw(inner.with_(size=3))) == {"start": [], "inner": ["size: 3"], "done": []}
