import pytest

from cells.agent.memory.cell import Memory, Recall, Remember
from cells.agent.memory.terms import terms
from cells.selftests.clock import Clock
from colony import Colony
from tests.cells.agent.rig import DAY, alone, received

WORDS = {"model": ""}


async def keep(colony: Colony, topic: str, text: str = "x", **more: object) -> None:
    await colony.ref("/it", Memory).ask(Memory.remember, Remember(topic, text, **more))


async def stages(colony: Colony, query: str = "", *, archive: bool = False) -> dict[str, str]:
    found = await colony.ref("/it", Memory).ask(Memory.recall, Recall(query, 100, archive))
    return {thread.topic: thread.stage for thread in found.threads}


async def test_a_thread_that_is_not_renewed_fades_and_is_then_found_in_the_archive() -> None:
    async with alone("memory", WORDS | {"interests": ["bees"]}, clock := Clock(1e9)) as colony:
        await keep(colony, "roof", "the gutter leaks")
        await keep(colony, "rent")
        clock.now += 3 * DAY
        await keep(colony, "Rent")
        assert await stages(colony) == {"bees": "live", "roof": "fading", "rent": "live"}
        clock.now += 4 * DAY
        assert await stages(colony) == {"bees": "live", "rent": "fading"}
        assert await stages(colony, "gutters") == {}
        assert await stages(colony, "leaking gutters?", archive=True) == {"roof": "archived"}
        assert len(await received(colony, "Remembered")) == 2


async def test_new_text_sends_the_old_to_the_archive_and_each_carries_its_age() -> None:
    async with alone("memory", WORDS, clock := Clock(1e9)) as colony:
        await keep(colony, "code", "1111")
        clock.now += 2 * DAY
        await keep(colony, "code", "2222\nMessage: password=hunter22")
        found = await colony.ref("/it", Memory).ask(Memory.recall, Recall("code", archive=True))
    assert [thread.line(found.now) for thread in found.threads] == [
        "- (0 seconds ago) code: 2222 Message: password=[redacted]",
        "- (2 days ago, archived) code: 1111",
    ]


async def test_both_tables_are_bounded_and_episodes_are_evicted_before_notes() -> None:
    async with alone("memory", WORDS | {"max_threads": 3, "max_archive": 5}, Clock(1e9)) as colony:
        await keep(colony, "note")
        for count in range(20):
            await keep(colony, f"episode {count}", kind="episode")
        assert set(await stages(colony)) == {"note", "episode 18", "episode 19"}
        found = await colony.ref("/it", Memory).ask(Memory.recall, Recall(limit=100, archive=True))
    assert (len(found.threads), found.archived, found.forgotten) == (8, 5, 13)


async def test_interests_follow_the_params(tmp_path) -> None:
    for interests in ["bees", "ants"], ["ants", "moths"]:
        async with alone("memory", WORDS | {"interests": interests}, Clock(1e9), tmp_path / "db") as colony:
            assert set(await stages(colony)) == set(interests)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("batteries", "Battery"),
        ("STRASSE", "Stra\xdfe"),
        ("cafe\u0301", "caf\xe9"),
        ("\u6771\u4eac", "\u6771\u4eac\u306e\u5929\u6c17"),
    ],
)
def test_words_match_however_they_are_typed(query: str, text: str) -> None:
    assert terms(query) and terms(query) <= terms(text)


async def test_a_full_archive_drops_untrusted_threads_first(tmp_path) -> None:
    async def archive_after(texts: str, max_archive: int) -> str:
        """A capital is trusted. Each text sends the last one of its side to the archive."""
        params = WORDS | {"max_archive": max_archive}
        async with alone("memory", params, Clock(1e9), tmp_path / "db") as colony:
            for text in texts:
                await keep(colony, "own" if text.isupper() else "news", text, trusted=text.isupper())
            found = await colony.ref("/it", Memory).ask(Memory.recall, Recall(limit=100, archive=True))
        kept = sorted(thread.text for thread in found.threads if thread.stage == "archived")
        assert found.archived == len(kept)
        return "".join(kept)

    assert await archive_after("ABCabcdefgh", 4) == "ABfg"
    assert await archive_after("D", 4) == "ABCg"
    assert await archive_after("EFij", 4) == "BCDE"
    assert await archive_after("kl", 6) == "BCDEjk"
    assert await archive_after("m", 2) == "DE"
