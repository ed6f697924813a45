"""Keyed cells: an instance for each value of a field."""

import random
import uuid
from typing import Any

import anyio
import pytest

from colony import (
    Cell,
    ColonyError,
    Context,
    Message,
    MutationRejected,
    Started,
    State,
    Table,
    Tune,
    Undeliverable,
    handler,
    open_colony,
)
from colony.llm import ChatMessage, ModelSpec
from colony.runtime import key_cache, key_loader, timers
from colony.testing import ScriptedModel, simulate
from tests.runtime.rig import codes, held, on_both_backends, replacing
from tests.specimens import add, edges


class Add(Message):
    who: str | int
    number: int = 0
    seconds: float = 0


class Look(Message):
    who: str | int


class Later(Message):
    who: str
    seconds: float


class Ring(Message):
    pass


class Seen(State):
    numbers: list[int] = []


ROWS = Table("rows", Add, key="number")
down = set()


@pytest.fixture(autouse=True)
def no_outage():
    down.clear()


class Account(Cell):
    factor: int = 1

    keyed_by = "who"
    tunable = ("factor",)

    @handler
    async def add(self, it: Add, ctx: Context[Seen]) -> str:
        if it.seconds:
            await anyio.sleep(it.seconds)
        if it.who in down:
            raise ConnectionError("down")
        ctx.state.numbers.append(it.number * self.factor)
        ctx.table(ROWS).put(it)
        return ctx.key

    @handler
    async def look(self, _: Look, ctx: Context[Seen]) -> tuple[list[int], list[int]]:
        return ctx.state.numbers, [row.number async for row in ctx.table(ROWS)]

    @handler
    async def later(self, it: Later, ctx: Context[Seen]) -> None:
        ctx.schedule(Ring(), after=it.seconds, key="ring")

    @handler
    async def _ring(self, _: Ring, ctx: Context[Seen]) -> None:
        ctx.state.numbers.append(round(anyio.current_time()))


class Successor(Account):
    pass


async def numbers(ref, who):
    return (await ref.ask(Account.look, Look(who)))[0]


@pytest.fixture
def small_cache(monkeypatch):
    """Room for about ten keys, and as many of their timers."""
    monkeypatch.setattr(key_loader, "CACHE_BYTES", 20_000)
    monkeypatch.setattr(key_cache, "_MAIL_A_PAGE", 8)
    monkeypatch.setattr(timers, "MOST_IN_MEMORY", 32)


def in_memory(colony):
    return len(colony._runtime.directory.at("/a").keys)


@on_both_backends
async def test_each_key_has_its_own_state_and_rows_across_boots_and_makes_no_mutation(tmp_path):
    async with open_colony(tmp_path / "c.db") as colony:
        ref = await colony.spawn("/a", Account())
        assert [await ref.ask(Account.add, Add(*x)) for x in [("ada", 1), (7, 2), ("ada", 3)]] == [
            "ada",
            "7",
            "ada",
        ]
        assert len(await colony.ledger.mutations()) == 1
    async with open_colony(tmp_path / "c.db", cells=[Account]) as colony:
        ref = colony.ref("/a", Account)
        found = [await ref.ask(Account.look, Look(who)) for who in ("ada", "7", "new")]
        assert found == [([1, 3], [1, 3]), ([2], [2]), ([], [])]
        assert await colony.ledger.scan("/a", ROWS, key=7) == [Add(7, 2)]
        assert (await colony.ledger.stats("/a")).turns == 6


async def test_keys_run_side_by_side_and_each_in_order(autojump_clock):
    async with simulate() as colony:
        ref = await colony.spawn("/a", Account())
        for number, seconds in enumerate([3, 2, 1]):
            for who in range(50):
                await ref.tell(Account.add, Add(who, number, seconds))
        await colony.wait_idle()
        assert anyio.current_time() == pytest.approx(6, abs=0.1)
        assert [await numbers(ref, who) for who in range(50)] == [[0, 1, 2]] * 50


async def test_an_outage_of_one_key_holds_up_no_other_and_is_reported_with_its_key(autojump_clock):
    async with simulate() as colony:
        ref = await colony.spawn("/a", Account())
        down.add("ada")
        for who, number in ("ada", 1), ("ada", 2), ("bob", 3):
            await ref.tell(Account.add, Add(who, number))
        await anyio.sleep(600)
        assert await numbers(ref, "bob") == [3]
        assert [(x.key, bool(x.stuck_since)) for x in await held(colony)] == [("ada", True)]
        down.clear()
        assert await numbers(ref, "ada") == [1, 2]


async def test_edges_carry_a_message_to_its_key_also_while_the_cell_is_dormant(tmp_path):
    async with simulate(tmp_path / "c.db", cells=[Account]) as colony:
        nodes = [add("in", "relay"), add("a", "Account")]
        await colony.apply({"diff": {"add_nodes": nodes, "add_edges": edges(("in", "a"))}})
        await colony.tell("/in", Add("ada", 1))
        await colony.wait_idle()
    async with simulate(tmp_path / "c.db") as colony:
        for number in 2, 3:
            await colony.tell("/in", Add("ada", number))
        await colony.wait_idle()
        assert await numbers(await colony.spawn("/a", Account()), "ada") == [1, 2, 3]


async def test_a_tune_reaches_every_key_and_passes_busy_ones(autojump_clock):
    async with simulate() as colony:
        ref = await colony.spawn("/a", Account())
        for who in range(300):
            await ref.tell(Account.add, Add(who, 1, 10))
        await anyio.sleep(1)
        await colony.tell("/a", Tune({"factor": 5}))
        await colony.wait_idle()
        assert sorted([(await numbers(ref, who))[0] for who in range(300)]) == [1] * 256 + [5] * 44


async def test_keys_are_listed_inspected_and_forgotten(autojump_clock, tmp_path):
    async with simulate(tmp_path / "c.db") as colony:
        ref, ledger = await colony.spawn("/a", Account()), colony.ledger
        for who in "bob", "ada", "cy":
            await ref.ask(Account.add, Add(who, 1))
        await ref.ask(Account.later, Later("bob", 100))
        assert (await ledger.keys("/a", limit=2), await ledger.keys("/a", after="bob")) == (
            ["ada", "bob"],
            ["cy"],
        )
        view = await ledger.key("/a", "bob")
        assert (view.state, view.rows, view.timers, view.mail) == ({"numbers": [1]}, {"rows": 1}, 1, 0)

        await ref.tell(Account.add, Add("bob", 2, seconds=1))
        await ref.forget("bob")
        assert (await ledger.keys("/a"), await ledger.key("/a", "bob")) == (["ada", "cy"], None)
        await anyio.sleep(200)
        assert await ref.ask(Account.look, Look("bob")) == ([], [])
        assert await ref.ask(Account.look, Look("ada")) == ([1], [1])


async def test_a_key_that_forgets_itself_starts_afresh_before_that_is_on_disk():
    class Closing(Account):
        @handler
        async def later(self, _: Later, ctx: Context[Seen]) -> None:
            ctx.forget()
            ctx.after_commit(Ring())

        @handler
        async def _ring(self, _: Ring, ctx: Context[Seen]) -> None: ...

        @handler
        async def add(self, it: Add, ctx: Context[Seen]) -> str:
            assert await ctx.table(ROWS).get(1) is None and not await ctx.table(ROWS).scan()
            return await super().add(it, ctx)

    async with simulate() as colony:
        ref = await colony.spawn("/a", Closing())
        await ref.ask(Closing.add, Add("ada", 1))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ref.tell, Closing.later, Later("ada", 0))
        await ref.ask(Closing.add, Add("ada", 2))
        assert await ref.ask(Account.look, Look("ada")) == ([2], [2])


@pytest.mark.parametrize("seed", range(8))
async def test_more_keys_than_the_cache_holds_lose_no_mail_and_keep_its_order(
    seed, autojump_clock, small_cache, tmp_path
):
    dice, sent, most = random.Random(seed), {who: [] for who in map(str, range(60))}, 0
    for boot in range(3):
        async with simulate(tmp_path / "c.db") as colony:
            ref = await colony.spawn("/a", Account())
            for number in range(200 * boot, 200 * boot + 200):
                down.symmetric_difference_update(dice.sample(list(sent), dice.random() < 0.2))
                await ref.tell(Account.add, Add(who := dice.choice(list(sent)), number))
                sent[who].append(number)
                await anyio.sleep(dice.choice([0, 0, 0, 1]))
                most = max(most, in_memory(colony))
    down.clear()
    async with simulate(tmp_path / "c.db", cells=[Account]) as colony:
        await anyio.sleep(70)
        await colony.flush()
        assert (await colony.ledger.totals()).waiting == 0
        assert {who: await numbers(colony.ref("/a", Account), who) for who in sent} == sent
    assert most < 20


async def test_a_flood_of_slow_keys_stays_on_disk_and_an_ask_passes_it(autojump_clock, small_cache):
    class Narrow(Account):
        concurrency = 2

    async with simulate() as colony:
        ref = await colony.spawn("/a", Narrow())
        for who in range(300):
            await ref.tell(Account.add, Add(who, who, 1))
        assert in_memory(colony) < 20
        assert await numbers(ref, "new") == [] and anyio.current_time() < 20
        await colony.wait_idle()
        assert anyio.current_time() == pytest.approx(150, abs=1)
        assert [await numbers(ref, who) for who in range(300)] == [[who] for who in range(300)]


async def test_timers_of_more_keys_than_memory_holds_fire_in_time(autojump_clock, small_cache, tmp_path):
    due = {str(who): 1000 + who // 3 * 10 for who in random.Random(0).sample(range(300), 300)}
    async with simulate(tmp_path / "c.db") as colony:
        ref = await colony.spawn("/a", Account())
        for who, seconds in due.items():
            await ref.tell(Account.later, Later(who, 5000 - seconds))
            await ref.tell(Account.later, Later(who, seconds))
        await anyio.sleep(1495)
        assert colony._runtime.timers._key_timer_count <= 40
    async with simulate(tmp_path / "c.db", cells=[Account]) as colony:
        await anyio.sleep(9000)
        assert {who: await numbers(colony.ref("/a", Account), who) for who in due} == {
            who: [seconds] for who, seconds in due.items()
        }


async def test_a_clock_that_is_set_back_delays_no_timer_of_a_key_on_disk(autojump_clock, small_cache):
    ahead = [10**6]
    async with simulate() as colony:
        colony._runtime.timers._clock = clock = lambda: anyio.current_time() + ahead[0]
        object.__setattr__(colony._runtime.turns._services, "clock", clock)
        ref = await colony.spawn("/a", Account())
        for who in range(100):
            await ref.ask(Account.later, Later(str(who), 500))
        ahead[0] = 0
        await anyio.sleep(600)
        assert all([await numbers(ref, who) for who in range(100)])


@pytest.mark.parametrize("keyed", [True, False])
async def test_waiting_mail_passes_to_a_keyed_replacement_and_is_otherwise_retried(
    keyed, autojump_clock, small_cache
):
    class Plain(Account):
        keyed_by = None

    async with simulate(cells=[Successor, Plain]) as colony:
        ref = await colony.spawn("/a", Account())
        down.update(range(30))
        for number in range(60):
            await ref.tell(Account.add, Add(number % 30, number))
        await ref.ask(Account.later, Later("timed", 100))
        await colony.apply(replacing("a", "Successor" if keyed else "Plain"))
        down.clear()
        await colony.tell("/a", Add(0, 60))
        await anyio.sleep(200)
        assert await codes(colony) == ([] if keyed else ["cell_removed"] * 60)
        await colony.retry("all")
        await colony.wait_idle()
        new = colony.ref("/a", Successor if keyed else Plain)
        assert await numbers(new, 0) == ([0, 30, 60] if keyed else [60, *range(60)])
        assert not keyed or (await numbers(new, 29), await numbers(new, "timed")) == ([29, 59], [])


async def test_keys_ask_each_other_at_the_limit_and_a_cycle_is_refused(autojump_clock):
    class Chain(Cell):
        keyed_by = "who"
        concurrency = 2

        @handler
        async def add(self, it: Add, ctx: Context[None]) -> int:
            await anyio.sleep(1)
            if not it.number:
                return 0
            who = it.who if it.seconds else f"{it.who}+"
            return 1 + await ctx.ask(ctx.path, Chain.add, Add(who, it.number - 1))

    async with simulate() as colony:
        ref, replies = await colony.spawn("/a", Chain()), []

        async def ask(who):
            replies.append(await ref.ask(Chain.add, Add(who, 3), timeout=60))

        async with anyio.create_task_group() as tasks:
            for who in "abcde":
                tasks.start_soon(ask, who)
        assert replies == [3] * 5
        with pytest.raises(Undeliverable, match="ask_cycle"):
            await ref.ask(Chain.add, Add("a", 1, seconds=1))


async def test_each_key_has_a_lane_of_its_own_and_started_has_no_key():
    class Talker(Cell):
        keyed_by = "who"

        @handler
        async def started(self, _: Started, ctx: Context[None]) -> None:
            started.append(ctx.key)

        @handler
        async def look(self, _: Look, ctx: Context[None]) -> None:
            await ctx.model(ModelSpec("m")).chat([ChatMessage("user", "Hi")], lane="chat")

    model, started = ScriptedModel(lambda _: "Hello"), []
    async with simulate(model=model) as colony:
        ref = await colony.spawn("/a", Talker())
        for who in "ada", "bob", "ada":
            await ref.ask(Talker.look, Look(who))
    ada, bob, again = (request.lane for request in model.requests)
    assert (ada == again != bob, started) == (True, [""])


class Odd(Message, rename="camel"):
    customer_id: Any = None


class ByAnything(Cell):
    keyed_by = "customer_id"

    @handler
    async def take(self, _: Odd, ctx: Context[None]) -> str:
        return ctx.key


@pytest.mark.parametrize("key", [None, "", 1.5, True, ["a"], "x" * 1025])
async def test_a_message_without_a_usable_key_is_refused_by_name(key):
    async with simulate() as colony:
        ref = await colony.spawn("/a", ByAnything())
        for call in ref.tell, ref.ask:
            with pytest.raises(
                Undeliverable, match="missing_key: /a is keyed by 'customerId', which in this Odd"
            ):
                await call(ByAnything.take, Odd(key))
        assert await codes(colony) == ["missing_key"] * 2
        assert (await colony.retry("all")).left == 2


async def test_a_uuid_is_a_key_as_its_text():
    class Order(Message):
        id: uuid.UUID

    class Orders(Cell):
        keyed_by = "id"

        @handler
        async def take(self, _: Order, ctx: Context[None]) -> str:
            return ctx.key

    async with simulate() as colony:
        ref, number = await colony.spawn("/a", Orders()), uuid.uuid4()
        assert await ref.ask(Orders.take, Order(number)) == str(number)


async def test_a_handler_whose_message_lacks_the_field_is_refused_with_a_suggestion():
    class Misspelt(Account):
        keyed_by = "whom"

    async with simulate() as colony:
        with pytest.raises(
            TypeError, match="keyed by 'whom', and its message Add has no such field; did you mean 'who'"
        ):
            await colony.spawn("/a", Misspelt())


async def test_keyed_by_cannot_be_added_to_a_cell_with_stored_data(tmp_path):
    before = type(Cell)("Account", (Account,), {"keyed_by": None, "__module__": __name__})
    async with simulate(tmp_path / "c.db") as colony:
        await (await colony.spawn("/a", before())).ask(Account.add, Add("ada", 1))
    with pytest.raises(ColonyError, match="/a: its stored data is from when it was not keyed"):
        async with simulate(tmp_path / "c.db", cells=[Account]):
            pass
    async with simulate(tmp_path / "c.db") as colony:
        with pytest.raises(MutationRejected, match="not keyed"):
            await colony.spawn("/a", Account())
