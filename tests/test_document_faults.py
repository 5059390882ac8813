"""One mistake is one fault, with its line and what to do."""

import json
import os
from fnmatch import fnmatchcase
from random import Random

import pytest
from document_app import _faults, _load
from test_documents import CASES

from anabranch import FlowError
from anabranch.formats.documents.text import read, to_yaml
from anabranch.formats.documents.tree import plain

WRONG = [
    # The line that is at fault ends in "#".
    ("steps:\n- mark\n- marc #", "there is no node 'marc'. Did you mean 'mark'?"),
    ("steps:\n- mark\n- splt: {a: []} #", "*Did you mean 'split'?"),
    ("steps:\n- getcwd #", "there is no node 'getcwd'*--app*"),
    ("steps:\n- os.system: ls #", "there is no node 'os.system'*"),
    ("name: x\nstpes: [mark] #", "it has no `steps`. Is 'stpes' meant to be that?"),
    ("steps: mark\nstat: {} #", "'stat' does not belong here. Did you mean 'state'?"),
    ("state: Ordr #\nsteps: []", "there is no type 'Ordr'. Did you mean 'Order'?"),
    ("anabranch: 2 #\nsteps: []", "it is in format 2*"),
    ("steps:\n- add:\n    into: n\n    amont: 1 #", "has no parameter 'amont'*'amount'?"),
    ("steps:\n- add:\n    into: n\n    amount: many #", "*expected int, got 'many'."),
    ("steps:\n- add: 1 #", "needs the parameter 'into'."),
    ("steps:\n- mark: 1 #", "it has no parameter to take 1."),
    ("steps:\n- add: 1\n  into: state.n #", "*Write 'n'*"),
    ("steps:\n- add: 1\n  into: '{{ state.n }}' #", "`into` must be a path, and not an expr*"),
    ("steps:\n- into: n\n  add: '{{ stat.n }}' #", "*Did you mean 'state'?*"),
    ("steps:\n- into: n\n  add: '{{ 1 + }}' #", "'amount', in {{ 1 + }}*"),
    ("steps:\n- into: n\n  add: '{{ 1 }} + 1' #", "*is text. Put all of it inside one {{ }}."),
    ("steps:\n- into: n\n  add: '{{ item }}' #", "*item*"),
    ("state: Order\nsteps:\n- add: 1\n  into: totl #", "into: 'totl'*Did you mean 'total'?"),
    ("state: Order\nsteps:\n- put:\n    city: '{{ state.cty }}' #", "*Did you mean 'city'?"),
    ("steps:\n- mark\n- mark #", "is placed 2 times*Give each its own `id`."),
    ("steps:\n- big #", "has no route for 'yes', 'no'. Add `route: {'yes': ...}`*"),
    ("steps:\n- node: big\n  route:\n    yes: []\n    noo: [] #", "*Did you mean 'no'?"),
    ("steps:\n- node: mark\n  next: lst #\n- {id: last, add: {into: n}}", "*mean 'last'?"),
    ("steps:\n- mark\n- goto: mrk #", "leads to 'mrk'*Did you mean 'mark'?"),
    ("steps:\n- split:\n    a: mark #", "*write it as a list: [[]mark]."),
    ("steps:\n- split: #\n  - mark", "`split` must be a mapping*no dashes."),
    ("steps:\n- split: {a: [], b: []}\n  join: frist #", "`join` must be all, first*"),
    ("steps:\n- split: {a: [], bee: []}\n  needs: {a: be} #", "*Did you mean 'bee'?"),
    ("steps:\n- split: {a: []}\n  merge: {n: summ} #", "*Did you mean 'sum'?"),
    ("steps:\n- end: x\n- mark #", "can never run*"),
    ("steps:\n- break #", "is not inside a Loop*"),
    ("steps:\n- loop: mark\n  until: state.n > 3 #", '*braces: "{{ state.n > 3 }}".'),
    ("steps:\n- loop: mark\n  until: '{{ state.n }} > 3' #", "*Put all of it inside*"),
    ("steps:\n- loop: mark\n  max_iterations: 0 #", "*a whole number from 1 up, not 0."),
    ("steps:\n- sleep: 5 minutes #", "`sleep` must be seconds, or a number with a unit*"),
    ("steps:\n- sleep: 1\n  end: x #", "`end` is in a `sleep` step. Start each step with a dash."),
    ("steps:\n- end: x\n  failed: yes #", "`failed` must be true or false, not 'yes'."),
    ("steps:\n- node: mark\n  retry:\n    trys: 3 #", "*Did you mean 'tries'?"),
    ("steps:\n- scatter: times #", "a scatter needs `over`*"),
    ("steps:\n- scatter: times\n  over: xs\n  on_error: continue #", "*needs `errors`*"),
    ("steps:\n- scatter: times\n  over: xs\n  into: {apend: ys} #", "*Did you mean 'append'?"),
    ("steps:\n- over: xs\n  scatter:\n  - mark\n  - big #", "has no route for*"),
    ("steps:\n- flow: chld #\nflows: {child: {steps: mark}}", "*Did you mean 'child'?"),
    ("steps: child\nflows:\n  child:\n    steps:\n    - big #", "has no route for*"),
    ("steps:\n- flow: gone.yaml #", "Cannot read *gone.yaml: No such file*"),
    ("steps:\n- loop:\n  - break: '{{ state.n > 1 }}' #", "*It takes no condition*"),
    ("steps:\n- loop:\n  - continue: false #", "*It takes no condition*"),
    ("steps:\n- scatter: times #\n  over:", "a scatter needs `over`*"),
    ("steps:\n- scatter: add #\n  over: xs\n  with: {amount: 1}", "`with` goes to each item's*"),
    ("steps:\n- gather: 0 #", "*a number from 1 up, not 0."),
    ("steps:\n- set:\n    rows[0].n: 1 #", "*no brackets. Write 'rows.0.n'."),
    ("steps: mark\nstate:\n  key: '{{ secrets.KEY }}' #", "the default of 'key' is never eval*"),
    ("steps: mark\nmigrations: [{}] #", "*each with a `name`*"),
    ("steps:\n- try: mark\n- catch: [] #", "*an option of a `try`, with no dash."),
    ("steps:\n- node: mark\n  when: '{{ state.n }}' #", "*use a `switch`*"),
    ("steps:\n- flow: '{{ state.which }}' #", "*list the flows and give `by`."),
    ("steps:\n- node: mark\n  route:\n    failed: end #", "*write it as a list: [[]end]."),
    ("steps:\n- over: xs\n  loop:\n  - log: '{{ item }}' #", "*`item: NAME`, and read state.NAME."),
    ("```yaml #\nsteps: mark\n```", "*Remove the lines of ```*"),
    ("name:\xa0x\nsteps: mark #", "*no-break space*"),
    ("steps:\n- sort: xs\n  by: '{{ item.n }}' #", "*parameters go under `with`*"),
    ("name: compose-loop\nsteps:\n- node: compose #", "*give its file with --app*"),
    ("steps:\n- 3 #", "3 is no step*"),
    ("steps:\n- put: {a: 1}\n  id: x\n  id: y #", "the key 'id' is on line 3 as well*"),
    ("steps:\n- put:\n    a: {{ state.n }} #", "*needs quotes*"),
    ("steps:\n- put:\n    a: {{ state.n }}/x #", "*needs quotes*"),
    ("steps:\n\t- mark #", "*Indent with spaces*"),
    ("steps:\n- put:\n\xa0\xa0a: 1 #", "*no-break spaces*"),
    ("steps: !!python/object/apply:os.getcwd [] #", "the tag *is not read*"),
    ("steps: mark\n--- #\nsteps: mark", "a second document starts here*"),
    ("steps: &a [*a] #", "no anchor &a ends before this*"),
    ("steps:\n- put: {a: \x07} #", "it holds a control character*"),
]


@pytest.mark.parametrize(("text", "expected"), WRONG, ids=[each[:60] for _, each in WRONG])
def test_one_mistake_is_one_fault_on_its_line(text, expected, tmp_path):
    line = next(at for at, each in enumerate(text.split("\n"), 1) if each.endswith("#"))
    faults = _faults(tmp_path, text)
    assert [(each.file, each.line) for each in faults] == [(str(tmp_path / "flow.yaml"), line)], (
        faults
    )
    assert fnmatchcase(faults[0].message, expected), faults[0].message


def test_all_faults_come_at_once_in_the_order_of_their_files_and_lines(tmp_path):
    (tmp_path / "part.yaml").write_text("steps:\n- marc")
    faults = _faults(tmp_path, "steps:\n- big\n- part.yaml\n- add: {into: n, amont: 1}\n- nope")
    found = [(each.file.rpartition("/")[2], each.line) for each in faults]
    assert found == [("flow.yaml", 2), ("flow.yaml", 4), ("flow.yaml", 5), ("part.yaml", 2)]


def test_each_of_very_many_wrong_names_gets_its_nearest(tmp_path):
    names = [f"task-{at * 7919:07}-end" for at in range(300)]
    typos = [name[1:] if at % 2 else name[:-1] for at, name in enumerate(names)]
    steps = [{"id": id, "node": "mark", "next": to} for id, to in zip(names, typos, strict=True)]
    flows = {name: {"steps": []} for name in names}
    switch = {"switch": dict.fromkeys(names, True), "route": dict.fromkeys([*typos, "default"])}
    for tree in ({"steps": steps}, {"steps": typos, "flows": flows}, {"steps": [switch]}):
        faults = _faults(tmp_path, to_yaml(tree).encode())
        assert [each.message.rpartition(" ")[2] for each in faults] == [f"{n!r}?" for n in names]


def test_a_fault_in_json_has_its_line(tmp_path):
    tree = {"steps": [{"put": {"a": '{["}'}}, {"node": "mark", "retry": {"trys": 2}}]}
    text = json.dumps(tree, indent="\t")
    [fault] = _faults(tmp_path, text.encode(), "flow.json")
    assert "trys" in text.split("\n")[fault.line - 1]
    [fault] = _faults(tmp_path, b'{"steps": [],\n"steps": []}', "flow.json")
    assert (fault.line, fault.message[:30]) == (2, "the key 'steps' is on line 1 a")


JUNK = [None, True, 0, -1, 1.5, "", "x", "a..b", "{{", "{{ 1 }}", "(end)", [], [[]], [None], {}]
JUNK += [{"x": None}, {"": ""}, {"steps": 1}, ["mark", "mark"], {"entrypoints": {}, "steps": []}]


@pytest.mark.parametrize("case", CASES)
def test_no_value_anywhere_raises_anything_but_a_flow_error(case, tmp_path):
    _load(tmp_path, CASES[case][0])
    sound, random, refused = read(tmp_path / "flow.yaml"), Random(case), 0
    for _ in range(int(os.environ.get("JUNK_TRIES", 60))):
        spots = [(tree := {"": plain(sound)}, "")]
        for holder, key in spots:
            if isinstance(inner := holder[key], dict | list):
                spots += [(inner, k) for k in (inner if type(inner) is dict else range(len(inner)))]
        holder, key = random.choice(spots)
        holder[key] = random.choice(JUNK)
        try:
            assert _load(tmp_path, to_yaml(tree[""]).encode()).plan
        except FlowError as error:
            assert all(each.file and each.line for each in error.faults)
            refused += 1
    assert refused
