"""Plain wires take their turns as in n8n."""

import random
from datetime import timedelta

import pytest
from n8n_workflows import given, js, loaded, n, order, result, saved, setting, when, workflow

from anabranch import Engine, FlowError
from anabranch.formats.n8n.core import BASE

ROWS = [{"v": each} for each in range(4)]


def outputs_of(node, inputs, batches):
    rows = [row for each in inputs for row in each]
    if "below" in node:
        return [[it for it in rows if (it["v"] < node["below"]) == on] for on in (1, 0)]
    if node["type"].endswith("Batches"):
        left, back = batches.get(node["name"], (rows, None))
        batches[node["name"]] = left[2:], (back := [] if back is None else back + rows)
        return [[], left[:2]] if left else [back, []]
    return [rows]


def reference(export):
    """The nodes that run, and the last one's first output, by the rules of order v1."""
    nodes, wires = {it["name"]: it for it in export["nodes"]}, {}
    for name, kinds in export["connections"].items():
        slots = enumerate(kinds["main"])
        wires[name] = [(at, it["node"], it["index"]) for at, slot in slots for it in slot]
    every = [(name, *wire) for name in wires for wire in wires[name]]
    wide = {target for _, _, target, input in every if input}

    def before(name):
        found = [name]
        for each in found:
            found += {it[0] for it in every if it[2] == each} - set(found)
        return set(found[1:])

    stack, waiting, ran, batches, last = [("Go", [ROWS])], {}, [], {}, None
    while stack and len(ran) < 60 and sum(map(len, stack[-1][1])) < 100:
        name, inputs = stack.pop()
        outputs = outputs_of(nodes[name], inputs, batches)
        ran.append(name)
        last, due = outputs[0], [it for it in wires.get(name, ()) if outputs[it[0]]]
        due.sort(key=lambda wire: nodes[wire[1]]["position"][::-1], reverse=True)
        for output, target, input in due:
            if target not in wide:
                stack.append((target, [outputs[output]]))
                continue
            sets = waiting.setdefault(target, [])
            if (free := next((it for it in sets if not it[input]), None)) is None:
                sets.append(free := [[], []])
            free[input] = outputs[output]
            if all(free):
                sets.remove(free)
                stack.append((target, free))
            waiting = {key: each for key, each in waiting.items() if each}
        for target in () if stack else list(waiting):
            if not before(target) & waiting.keys():
                stack.append((target, waiting[target].pop(0)))
                waiting = {key: each for key, each in waiting.items() if each}
                break
    return None if stack else (ran, last)


def generated(seed):
    chance, nodes, wires = random.Random(seed), {"Go": n("manualTrigger")}, []
    for at in range(chance.randint(3, 9)):
        below = chance.randint(0, 4)
        row = {"value1": "={{ $json.v }}", "value2": below}
        test = n("if", {"conditions": {"number": [row]}}, typeVersion=1, below=below)
        kinds = [
            n("noOp"),
            n("noOp"),
            test,
            test,
            n("merge"),
            n("splitInBatches", {"batchSize": 2}),
        ]
        nodes[f"N{at}"] = chance.choice(kinds)
    names = list(nodes)

    def wire(source, target):
        output = chance.randrange(2) * nodes[source]["type"].endswith(("if", "Batches"))
        input = chance.randrange(2) * nodes[target]["type"].endswith("merge")
        wires.append(f"{source}.{output}>{target}.{input}")

    for at, name in enumerate(names[1:], 1):
        for _ in range(chance.choice([1, 1, 2, 3])):
            wire(chance.choice(names[max(0, at - 3) : at]), name)
        if nodes[name]["type"].endswith("Batches") or chance.random() < 0.1:
            wire(chance.choice(names[at:]), name)
    for node in nodes.values():
        node["position"] = [chance.randrange(3) * 200, chance.randrange(5) * 100]
    return workflow(";".join(wires), **nodes)


def test_random_graphs_run_in_the_order_of_a_reference(anabranch_engine, tmp_path):
    compared = 0
    for seed in range(150):
        if (expected := reference(export := generated(seed))) is None:
            continue
        run = anabranch_engine.sync.run(
            loaded(export, tmp_path, imported=seed % 8 == 0), given(*ROWS)
        )
        assert (order(anabranch_engine, run), result(run)) == expected, seed
        compared += 1
    assert compared > 80


@pytest.fixture
def play(anabranch_engine, tmp_path):
    def play(export, *rows, **options):
        run = anabranch_engine.sync.run(
            loaded(export, tmp_path, **options), given(*rows), check=False
        )
        return run, order(anabranch_engine, run)

    return play


def test_a_cycle_polls_until_its_condition_holds(play, anabranch_engine):
    count = js("return [{json: {v: $json.v + 1}}]")
    export = workflow(
        "Go>Count>Enough>Done; Enough.1>Pause>Count",
        Count=count, Enough=when("$json.v == 3"), Pause=n("wait", {"amount": 2, "unit": "days"}),
    )  # fmt: skip
    began = anabranch_engine.now()
    run, ran = play(export, {"v": 0})
    assert (result(run), ran.count("Pause")) == ([{"v": 3}], 2)
    assert round((anabranch_engine.now() - began) / 86_400) == 4


def test_a_wait_works_out_its_time_from_the_item(play, anabranch_engine):
    began = anabranch_engine.now()
    pause = n("wait", {"amount": "={{ $json.v }}"}, typeVersion=1)
    run, _ = play(workflow("Go>Pause", Pause=pause), {"v": 3})
    assert (result(run), round((anabranch_engine.now() - began) / 3600)) == ([{"v": 3}], 3)


def test_a_wait_for_a_webhook_parks_and_may_time_out(play, anabranch_engine):
    pause = n("wait", {"resume": "webhook", "limitWaitTime": True, "resumeAmount": 2})
    (first, _), (second, _) = (
        play(workflow("Go>Pause>After", Pause=pause), {"v": 1}) for _ in "ab"
    )
    [answered] = result(anabranch_engine.sync.signal(first.id, "Pause", {"ok": True}))
    assert answered["body"] == {"ok": True}
    anabranch_engine.sync.advance(timedelta(hours=2))
    assert result(anabranch_engine.sync.get(second.id)) == [{"v": 1}]


@pytest.mark.parametrize(
    ("version", "wires", "expected"),
    [
        (1, "Go>Loop>Body>Loop", [3]),
        (2, "Go>Loop>Body>Loop; Loop.1>Done", [0, 1, 2, 3]),
        (3, "Go>Loop>Done; Loop.1>Body>Loop", [0, 1, 2, 3]),
    ],
)
def test_loop_over_items_in_each_version(play, version, wires, expected):
    loop = n("splitInBatches", {"batchSize": 3}, typeVersion=version)
    body = setting(last="={{ $node['Loop'].context.noItemsLeft }}", of="={{ $('Go').item.json.v }}")
    run, ran = play(workflow(wires, Loop=loop, Body=body), *ROWS)
    assert ran.count("Body") == 2
    assert result(run) == [{"v": v, "last": str(v == 3).lower(), "of": str(v)} for v in expected]


def test_the_settings_of_a_node(play):
    fails = js("if ($runIndex >= 0) throw new Error('no')", retryOnFail=True, maxTries=2)
    export = workflow(
        "Go>Off>Once>Fails>Fine; Fails.1>Handled",
        Off=n("slack", disabled=True), Once=n("noOp", executeOnce=True),
        Fails=fails | {"onError": "continueErrorOutput"},
    )  # fmt: skip
    run, ran = play(export, *ROWS)
    assert ran == ["Go", "Off", "Once", "Fails", "Handled"]
    assert [(each["v"], each["error"][:2]) for each in result(run)] == [(0, "no")]


def test_the_execution_timeout_carries_over(play):
    run, ran = play(
        workflow("Go>Pause>Late", settings={"executionTimeout": 2}, Pause=n("wait")), {}
    )
    assert (run.error.type, ran) == ("TimeoutError", ["Go"])


def test_each_trigger_starts_its_own_way(anabranch_engine, tmp_path):
    hook, tick = n("webhook", {"path": "in"}), n("scheduleTrigger", {"rule": {"interval": [{}]}})
    flow = loaded(workflow("Go>A>End; Hook>B>End; Tick>C", Hook=hook, Tick=tick), tmp_path)
    [schedule] = flow.definition.schedules
    inputs = {"Go A End": {}, "Hook B End": {"request": {"body": 1}}, "Tick C": schedule.input}
    for expected, input in inputs.items():
        assert order(anabranch_engine, anabranch_engine.sync.run(flow, input)) == expected.split()


LEGACY = {"executionOrder": "v0"}


def legacy_reference(export):
    """The same level by level. The rows are None if a Merge is left with only one input."""
    nodes, due, waiting = {it["name"]: it for it in export["nodes"]}, [("Go", [ROWS])], {}
    slots = {name: kinds["main"] for name, kinds in export["connections"].items()}
    wide = {it["node"] for each in slots.values() for slot in each for it in slot if it["index"]}
    batches = {}
    for name, inputs in due:
        if len(due) > 60 or sum(map(len, inputs)) > 100:
            return None
        outputs = outputs_of(nodes[name], inputs, batches)
        for rows, slot in zip(outputs, slots.get(name, ()), strict=False):
            for wire in (each for each in slot if rows or each["index"]):
                sets = waiting.setdefault(wire["node"], [])
                if (free := next((it for it in sets if it[wire["index"]] is None), None)) is None:
                    sets.append(free := [None] * (1 + (wire["node"] in wide)))
                free[wire["index"]] = rows
                if None not in free:
                    sets.remove(free)
                    due.append((wire["node"], free))
    is_stuck = any(any(each) for sets in waiting.values() for each in sets)
    return [name for name, _ in due], None if is_stuck else outputs[0]


def test_random_graphs_run_in_the_legacy_order(anabranch_engine, tmp_path):
    completed = 0
    for seed in range(90):
        if (expected := legacy_reference(export := generated(seed))) is None:
            continue
        flow = loaded(export | {"settings": LEGACY}, tmp_path, imported=seed % 8 == 0)
        run = anabranch_engine.sync.run(flow, given(*ROWS), check=False)
        rows = (
            None if run.error and "nothing has come to input" in run.error.message else result(run)
        )
        assert (order(anabranch_engine, run), rows) == expected, seed
        completed += rows is not None
    assert completed > 30


def test_the_legacy_order_holds_for_waits_loops_and_sub_workflows(play):
    wires = "Go>Pause>Call>Last; Go>Loop>Body>Loop"
    loop = n("splitInBatches", {"batchSize": 2}, typeVersion=1)
    export = workflow(wires, settings=LEGACY, Pause=n("wait"), Call=calling(), Loop=loop)
    run, ran = play([export, child("return $input.all()")], *ROWS)
    ours = [each for each in ran if each not in ("In", "Work")]
    assert ours == ["Go", "Pause", "Loop", "Call", "Body", "Last", "Loop", "Body", "Loop"]
    assert result(run) == ROWS[2:]


@pytest.mark.parametrize(
    ("wires", "problem"),
    [
        ("Go>A>B; Go>Try", "from 'Go' to 'A' has another turn"),
        ("Go>Merge; Idle>B>Merge.1", "from 'B' to 'Merge' makes n8n run nodes"),
    ],
)
def test_the_legacy_order_is_refused_where_it_cannot_be_kept(tmp_path, wires, problem):
    with pytest.raises(FlowError, match=f"legacy execution order, in which the wire {problem}"):
        loaded(workflow(wires, settings=LEGACY, Try=n("dagTry"), Merge=n("merge")), tmp_path)


def child(code, **fields):
    given = {"workflowInputs": {"values": [{"name": each} for each in fields]}}
    trigger = n("executeWorkflowTrigger", given, typeVersion=1.1 if fields else 1)
    return workflow("In>Work", "child", In=trigger, Work=js(code)) | {"id": "c1"}


def calling(parameters=(), **more):
    locator = {"workflowId": {"__rl": True, "mode": "list", "value": "c1"}}
    return n("executeWorkflow", locator | dict(parameters), **more)


def test_a_sub_workflow_beside_the_file_keeps_the_pairing(play, tmp_path):
    saved(child("return $input.all().reverse()", twice=1), tmp_path, "child")
    inputs = {"workflowInputs": {"value": {"twice": "={{ $json.v * 2 }}"}}}
    after = setting(of="={{ $('Go').item.json.v }}")
    run, _ = play(
        workflow("Go>Call>After", Call=calling(inputs), After=after), *ROWS[1:3], imported=True
    )
    assert result(run) == [{"twice": 4, "of": "2"}, {"twice": 2, "of": "1"}]


@pytest.mark.parametrize(("mode", "expected"), [("each", [0, None, 2]), ("once", [None])])
def test_a_sub_workflow_in_the_same_file_may_fail(play, mode, expected):
    code = (
        "if ($input.all().some(it => it.json.v == 1)) throw new Error('odd'); return $input.all()"
    )
    call = calling({"mode": mode}, onError="continueRegularOutput", retryOnFail=True)
    run, _ = play([child(code), workflow("Go>Call", Call=call)], *ROWS[:3])
    assert [each.get("v") for each in result(run)] == expected
    assert "odd" in result(run)[expected.index(None)]["error"]


def test_a_workflow_may_run_itself(play):
    export = workflow(
        "In>More>Less>Call; More.1>Done",
        In=n("executeWorkflowTrigger"), More=when("$json.v > 0"), Call=calling(),
        Less=js("return [{json: {v: $json.v - 1}}]"),
    )  # fmt: skip
    run, ran = play(export | {"id": "c1"}, {"v": 3})
    assert (result(run), ran.count("Less")) == ([{"v": 0}], 3)


def test_a_missing_sub_workflow_is_named(tmp_path):
    with pytest.raises(FlowError, match="The workflow 'c1' that it runs is not here"):
        loaded(workflow("Go>Call", Call=calling()), tmp_path)


def test_unchanged_items_are_stored_once(tmp_path):
    def stored(length):
        chain = ">".join(f"N{at}>Limit{at}" for at in range(length))
        limits = {f"Limit{at}": n(BASE + "limit", {"maxItems": 9999}) for at in range(length)}
        flow = loaded(workflow(f"Go>{chain}", **limits), tmp_path)
        with Engine(path := tmp_path / f"{length}.db") as engine:
            engine.sync.run(flow, given(*({"v": at, "text": f"{at:40}"} for at in range(1000))))
        return sum(each.stat().st_size for each in tmp_path.glob(f"{path.name}*"))

    assert stored(20) - stored(1) < 50_000  # which is less than the items take once


@pytest.mark.parametrize("size", [1, 7, 45])
def test_long_lists_lie_by_as_text_and_come_back_whole(anabranch_engine, tmp_path, size):
    rows = [{"v": at, "text": "é\\"} for at in range(100)]
    loop = n("splitInBatches", {"batchSize": size})
    wires = "Go>Loop>Both; Loop.1>Body>Loop; Go>Later>Both.1"
    flow = loaded(workflow(wires, Loop=loop, Both=n("merge")), tmp_path)
    run = anabranch_engine.sync.run(flow, given(*rows))
    assert result(run) == rows * 2
    # What each commit has to look through is no more than a few batches.
    assert repr(anabranch_engine.sync.state(run.id, after="Body")).count("{'json'") < 60
