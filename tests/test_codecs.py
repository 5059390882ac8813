"""A class with a codec goes wherever a value can, and a change to one is never missed."""

import threading
from dataclasses import dataclass, field
from typing import Any

import pytest
from test_cli_support import cli_fixture  # noqa: F401

from anabranch import Engine, Flow, FlowError, Retry, Scatter, Split, Try, TypeCodec, Wait, node
from anabranch.formats.plain import plain
from anabranch.model.errors import ValueRefused
from anabranch.state.codec import Codec, Untyped
from anabranch.state.conform import conform
from anabranch.state.working import State


class Money:
    def __init__(self, cents, currency="EUR"):
        self.cents, self.currency = cents, currency

    def __eq__(self, other):
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self):
        return hash(self.currency)

    def __repr__(self):
        return f"Money({self.cents!r}, {self.currency!r})"


MONEY = TypeCodec(Money, encode=lambda m: [m.cents, m.currency], decode=lambda p: Money(*p))
BY_NAME = TypeCodec(Money, encode=vars, decode=lambda fields: Money(**fields))


@dataclass
class Order:
    price: Money = field(default_factory=lambda: Money(100))
    lines: list[Money] = field(default_factory=list)
    anything: Any = None


def flow_of(steps, codec=MONEY):
    return Flow("order", Order, steps, types=[codec])


def raise_price(order):
    order.price.cents += 1


def test_a_class_without_a_codec_is_refused_with_advice():
    with pytest.raises(FlowError, match=r"Order\.price: Money cannot be .*TypeCodec\(Money, enc"):
        Flow("order", Order, [])


@pytest.mark.parametrize(
    ("types", "fault"),
    [
        ([MONEY, BY_NAME], "two codecs for Money"),
        ([TypeCodec("Money", encode=str, decode=str)], "classes and TypeCodecs"),
        ([TypeCodec(Money, encode=None, decode=str)], "needs functions"),
        ([TypeCodec(dict, encode=str, decode=str)], "stored already"),
        ([TypeCodec(object, encode=str, decode=str)], "stored already"),
    ],
)
def test_a_wrong_codec_is_refused_when_the_flow_is_built(types, fault):
    with pytest.raises(FlowError, match=fault):
        Flow("order", dict, [], types=types)


async def test_changes_in_place_survive_a_restart(store):
    def change(order):
        order.lines[0].cents = True
        order.anything[Money(1)][0].currency = "USD"

    flow = flow_of([raise_price, change, Wait("pay", ask="price", into="lines")])
    async with Engine(store) as engine:
        run = await engine.run(flow, Order(lines=[Money(1)], anything={Money(1): (Money(2),)}))
    async with Engine(store, flows=[flow]) as engine:
        parked = await engine.get(run.id)
        done = await engine.signal(run.id, "pay", [Money(5)])
    assert parked.waits[0].ask == Money(101)
    assert parked.state.lines[0].cents is True
    assert done.state == Order(Money(101), [Money(5)], {Money(1): (Money(2, "USD"),)})


def test_the_next_step_sees_what_a_resumed_run_would():
    codec = Codec([MONEY])
    state = State(codec, codec.encode({"price": Money([1]), "list": [1]}))
    state.working["price"].cache = "not encoded"
    state.working["price"].cents = state.working["list"]
    assert state.commit() == []
    assert vars(state.working["price"]) == {"cents": [1], "currency": "EUR"}
    assert state.working["price"].cents is not state.working["list"]


def test_a_frozen_value_costs_a_commit_nothing():
    calls = []
    counting = TypeCodec(Money, encode=lambda m: calls.append(m) or 1, decode=Money, frozen=True)
    codec = Codec([counting])
    state = State(codec, codec.encode({"prices": [Money(1)], "n": 0}))
    state.working["n"] = 1
    assert (len(state.commit()), len(calls)) == (1, 1)


async def test_a_failed_try_leaves_no_trace(engine):
    seen = []

    @node(retry=Retry(tries=2, backoff=0))
    def flaky(order):
        seen.append(order.price.cents)
        order.price.cents += 10
        raise OSError

    given = Order()
    flow = flow_of([raise_price, Try(flaky, fallback={"lines": [[7, "USD"]]})])
    run = await engine.run(flow, given)
    assert (seen, given) == ([101, 101], Order())
    assert run.state == Order(Money(101), [Money(7, "USD")])


async def test_branches_have_their_own_copies(engine):
    branches = {"a": raise_price, "b": node(lambda o: o.lines.append(o.price), name="keep")}
    run = await engine.run(flow_of(Split(branches)), Order())
    assert run.state == Order(Money(101), [Money(100)])


async def test_it_is_merged_as_one_value_even_if_it_is_encoded_as_a_dict(engine):
    def convert(order):
        order.price.currency = "USD"

    def both(base, values):
        return Money(values[0].cents, values[1].currency)

    branches = {"a": raise_price, "b": convert}
    run = await engine.run(flow_of(Split(branches), BY_NAME), Order(), check=False)
    assert "both changed 'price'" in run.error.message
    run = await engine.run(flow_of(Split(branches, merge={"price": both}), BY_NAME), Order())
    assert run.state.price == Money(101, "USD")


async def test_items_get_copies_and_return_values(engine):
    def taxed(line: Money, ctx) -> Money:
        line.cents += ctx.parent.price.cents
        return line

    flow = flow_of(Scatter("lines", taxed, into="anything"))
    run = await engine.run(flow, Order(lines=[Money(1), Money(2)]))
    assert run.state == Order(Money(100), [Money(1), Money(2)], [Money(101), Money(102)])


async def test_an_embedded_flow_brings_its_codec_and_the_outer_one_has_the_last_word(engine):
    inner = flow_of(raise_price).embed(outputs={"price": "price"})
    plain_outer, outer = (Flow("outer", dict, inner, types=types) for types in ([], [BY_NAME]))
    for flow, shown in ((plain_outer, [101, "EUR"]), (outer, {"cents": 101, "currency": "EUR"})):
        state = (await engine.run(flow, {})).state
        assert state == {"price": Money(101)}
        assert plain(state, flow.codec) == {"price": shown}


@dataclass
class Guarded:
    count: int = 0
    lock: threading.Thread | None = None

    def __post_init__(self):
        self.extra = "no field"


async def test_a_codec_overrules_the_fields_of_a_dataclass(engine):
    @dataclass
    class Holder:
        guarded: Guarded
        items: list[int]

    def count(item, ctx):
        return ctx.parent.guarded.count + item

    codec = TypeCodec(Guarded, encode=lambda g: g.count, decode=Guarded)
    flow = Flow("held", Holder, Scatter("items", count, into="items"), types=[codec])
    run = await engine.run(flow, Holder(Guarded(5, threading.current_thread()), [1]))
    assert run.state == Holder(Guarded(5), [6])


class Tip(Money):
    pass


def test_a_subclass_must_come_back_as_itself():
    with pytest.raises(ValueRefused, match=r"a Tip would come back from .* as a Money"):
        Codec([MONEY]).encode(Tip(1))
    family = TypeCodec(Money, encode=lambda m: type(m) is Tip, decode=lambda t: (Money, Tip)[t](1))
    own = TypeCodec(Tip, encode=lambda tip: tip.cents, decode=Tip)
    for types in ([family], [MONEY, own]):
        assert Codec(types).copy([Tip(1), Money(1)]) == [Tip(1), Money(1)]


@pytest.mark.parametrize(
    ("encode", "decode", "why"),
    [
        (lambda m: 1 / 0, Money, "the encode of TypeCodec(Money) raised ZeroDivisionError"),
        (lambda m: 1, lambda p: p[0], "the decode of TypeCodec(Money) raised TypeError"),
        (lambda m: 1, str, "the decode of TypeCodec(Money) returned a str"),
        (lambda m: m, Money, "the encode of TypeCodec(Money) returned its argument"),
        (lambda m: threading.Lock(), Money, "a value of type lock cannot be stored"),
    ],
)
async def test_a_codec_that_fails_fails_the_node_at_once(durable, encode, decode, why):
    tries = []

    @node(retry=Retry(tries=3, backoff=0))
    def write(state):
        tries.append(1)
        state["prices"] = [None, Money(1)]

    flow = Flow("order", dict, write, types=[TypeCodec(Money, encode=encode, decode=decode)])
    run = await durable.run(flow, {}, check=False)
    assert (run.error.type, run.state, tries) == ("ValueRefused", {}, [1])
    assert run.error.message.startswith(f"at 'prices.1': {why}")


@pytest.mark.parametrize(
    ("types", "why"),
    [
        ([], "no longer declares the stored class Money"),
        ([Money], "no longer has a codec for the stored Money"),
        ([BY_NAME], "the decode of .* raised TypeError"),
    ],
)
def test_a_stored_tag_only_selects_among_the_codecs_of_the_flow(types, why):
    wire = Codec([MONEY]).encode({"order": {"lines": [Money(1)]}})
    with pytest.raises(ValueRefused, match=f"at 'order.lines.0': .*{why}"):
        State(Codec(types), wire).working  # noqa: B018


def test_input_may_be_what_encode_returns():
    codec = Codec([Order, MONEY])
    given = {"price": [5, "USD"], "lines": [Money(1), [2]]}
    assert conform(given, Order, codec) == Order(Money(5, "USD"), [Money(1), Money(2)])
    assert conform(None, Money | None, codec) is None
    with pytest.raises(ValueRefused, match=r"at 'lines\.0': the decode of .* raised TypeError"):
        conform({"lines": [5]}, Order, codec)


@pytest.mark.parametrize("codec", [MONEY, BY_NAME])
def test_without_the_flow_it_is_read_as_it_was_encoded(codec):
    parts = codec.encode(Money(1))
    value, keys, members = Untyped().decode(
        Codec([codec]).encode([Money(1), {Money(1): 0}, {Money(1)}])
    )
    assert [value, *keys, *members] == [parts] * 3


def test_the_command_line_shows_it_without_the_app(cli):
    cli.write("""
        class Money:
            def __init__(self, cents):
                self.cents = cents
        def fill(state):
            state["price"] = Money(5)
        codec = TypeCodec(Money, encode=vars, decode=lambda fields: Money(**fields))
        flow = Flow("order", dict, fill, types=[codec])
    """)
    assert cli.process("run", "flow.py", "--id", "r").status == 0
    assert cli.process("show", "r", "--json").json["state"] == {"price": {"cents": 5}}


def test_the_command_line_takes_and_prints_it_as_it_is_encoded(cli):
    cli.write("""
        class Money:
            def __init__(self, cents):
                self.cents = cents
        @dataclass
        class Order:
            price: Money
            paid: Money | None = None
        codec = TypeCodec(Money, encode=vars, decode=lambda fields: Money(**fields))
        flow = Flow("order", Order, Wait("pay", ask="price", into="paid"), types=[codec])
    """)
    start = ("run", "flow.py", "--id", "r", "--input", '{"price": {"cents": 5}}')
    assert cli(*start, "--json").json["waits"][0]["ask"] == {"cents": 5}
    assert 'asks: {"cents": 5}' in cli(*start).out
    done = cli("signal", "r", "pay", '{"cents": 6}', "--app", "flow.py", "--json")
    assert done.json["state"] == {"price": {"cents": 5}, "paid": {"cents": 6}}
