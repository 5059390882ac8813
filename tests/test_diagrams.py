import re

from support import Box, say

from anabranch import Break, Continue, Embed, End, Flow, Goto, Loop, Scatter, Split, Try, Wait
from anabranch.formats.diagram import Cluster, Diagram
from anabranch.formats.dot import to_dot
from anabranch.formats.mermaid import to_mermaid


def draw(steps, **phases):
    return Diagram(Flow("f", Box, steps, **phases).definition)


def boxes(cluster, path=""):
    """Each box's id, and its title after those of the clusters around it."""
    for part in cluster.parts:
        if isinstance(part, Cluster):
            yield from boxes(part, f"{path}{part.label}/")
        else:
            yield part.id, path + (part.lines[0] if part.lines else ".")


def arrows(diagram):
    found = list(boxes(diagram.root))
    names = dict(found)
    assert len(names) == len(found), "an id is used twice"
    return {(names[each.source], names[each.target], each.label) for each in diagram.arrows}


def test_ports_label_arrows_and_a_goto_leads_back():
    a = say("a")
    diagram = draw([a, Wait("w", timeout=5).route({"timeout": Goto(a)}), End("over")])
    assert arrows(diagram) == {
        ("start", "a", ""),
        ("a", "w", ""),
        ("w", "a", "timeout"),
        ("w", "over", "done"),
    }


def test_needs_leads_from_the_end_of_one_branch_to_the_start_of_another():
    split = Split({"x": [say("a"), say("b")], "y": say("c")}, needs={"y": ["x"]}, name="s")
    assert {("s", "a", "x"), ("s", "c", "y"), ("b", "c", "y needs x")} <= arrows(draw(split))


def test_a_try_and_the_phases_are_clusters():
    guarded = Try(say("a"), catch=say("b"), finally_=say("c"), name="t")
    assert arrows(draw(guarded, pre=say("p"), post=say("q"))) == {
        ("start", "pre/p", ""),
        ("pre/p", "pre/.", ""),
        ("pre/.", "t/try", ""),
        ("t/try", "t/a", ""),
        ("t/try", "t/catch/b", "failed"),
        ("t/a", "t/finally/c", ""),
        ("t/catch/b", "t/finally/c", ""),
        ("t/finally/c", "t/.", ""),
        ("t/.", "done", ""),
        ("done", "post/q", ""),
        ("post/q", "post/.", ""),
    }


def test_break_leaves_the_loop_and_continue_goes_back():
    body = Try(say("a").route({"done": Break(), "failed": Continue()}), name="t")
    found = arrows(draw(Loop(body, name="l")))
    assert {("l/t/break", "l/.", ""), ("l/t/continue", "l/loop", "")} <= found


def test_a_flow_is_drawn_at_each_place_that_holds_it():
    inner = Flow("inner", Box, [say("a")])
    found = arrows(
        draw([inner.named("one"), inner.named("two"), Scatter("items", inner, name="s")])
    )
    assert {(f"{name}/a", f"{name}/done", "") for name in ("one", "two", "s")} <= found


def test_a_flow_that_embeds_itself_points_back_at_its_start():
    diagram = draw([say("a").route({"failed": End()}), Embed("f", name="again")])
    assert ("again/embedded", "start", "f") in arrows(diagram)


def test_labels_are_escaped():
    name = 'a"]\\N <b>&amp;#1; `x` |\n%%'
    diagram = draw(Split({name: Try(say(name + "!"), name=name)}, name="end"))
    unquoted = re.sub(r'"[^"\n<`|%\\]*"', "", to_mermaid(diagram))
    assert not set(unquoted) & set('"\\&`%')
    assert "a#34;#93;#92;N #60;b#62;#38;amp#59;#35;1#59;" in to_mermaid(diagram)
    assert r'label="a\"]\\N <b>&amp;amp;#1; `x` | %%"' in to_dot(diagram)


def test_an_undo_is_a_cluster_beside_its_step():
    found = arrows(draw([Try(say("a").undo([say("b"), say("c")]), name="t").undo(say("d"))]))
    assert {
        ("t/a", "t/undo/b", "undo"),
        ("t/undo/b", "t/undo/c", ""),
        ("t/undo/c", "t/undo/.", ""),
        ("t/.", "undo/d", "undo"),
        ("t/a", "t/.", ""),
    } <= found


def test_a_hand_off_leads_to_one_box_for_the_next_flow():
    diagram = draw([say("a"), End("over", start=Flow("next", Box, [say("b")]))])
    assert arrows(diagram) == {("start", "a", ""), ("a", "over", ""), ("over", "next", "starts")}
    assert '[["next<br>a new run"]]' in to_mermaid(diagram)
    assert "peripheries=2" in to_dot(diagram)
