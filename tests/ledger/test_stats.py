from colony import open_colony
from tests.specimens import Add, Counter


async def test_a_window_finds_its_turns_after_the_clock_has_been_ahead():
    now = [1000.0]
    async with open_colony(clock=lambda: now[0]) as colony:
        counter = await colony.spawn("/n", Counter())
        for now[0] in 1000, 90_000, 90_001, 90_002, 90_003, *range(1010, 1020), 1100:
            await counter.ask(Counter.add, Add())
        assert (await colony.ledger.stats("/n", since=1005, until=1050)).turns == 10
        assert (await colony.ledger.stats("/n", since=0, until=2000)).turns == 12
