from random import Random

from cells.agent.feeds.messages import FeedItem, News
from cells.agent.feeds.selection import format_picks, select_items
from cells.agent.memory.threads import Thread

THREADS = [
    Thread(1, "Solar batteries", "", "interest", 0, 0),
    Thread(2, "tomatoes", "the blight is spreading", "note", 0, 0),
    Thread(3, "elections", "", "note", 0, 0, "fading"),
]
OTHERS = [FeedItem("f", str(n), f"Elections in district {n}") for n in range(30)]


def test_the_matches_of_live_threads_pass_and_three_others_at_random() -> None:
    matching = [FeedItem("f", "a", "A cheaper BATTERY for solar roofs"), FeedItem("f", "b", "Tomato prices")]
    items, random_ids = [*OTHERS, FeedItem("f", "c", "Solar eclipse"), *matching], set()
    for seed in range(10):
        picks, crowded_out = select_items(items, THREADS, 8, 3, Random(seed))
        assert [pick.topic for pick in picks] == ["Solar batteries", "tomatoes", None, None, None]
        assert crowded_out == 0
        random_ids |= {pick.item.id for pick in picks[2:]}
    assert len(random_ids) > 10


def test_the_readout_is_bounded_and_says_what_it_lacks_and_how_old_each_item_is() -> None:
    items = [
        FeedItem("f", str(n), "tomato " * 40, "\u30c8" * 100, "http://x/" + "y" * 400, 0) for n in range(20)
    ]
    picks, crowded_out = select_items([*items, *OTHERS[:1]], THREADS, 12, 3, Random(0))
    text = format_picks(News(items, {"weather": "status 503"}), picks, crowded_out, 3 * 86400)
    assert len(text.encode()) <= 2200 and text.count("3 days ago") == 12 and "undated, at random" in text
    assert "8 more matched" in text and "could not be read: weather" in text
