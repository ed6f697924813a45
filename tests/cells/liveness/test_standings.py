from hypothesis import given
from hypothesis import strategies as st

from cells.liveness import ring
from cells.liveness.bridge.messages import PeerStatus
from cells.liveness.signs import heartbeat
from cells.liveness.standings import Seen, Unreadable, standing_of, update_sign

NOW, SILENCE = 1e9, 1200.0
readings = st.one_of(
    st.builds(Seen, st.floats(0, 2 * NOW), st.text(max_size=1)),
    st.builds(Unreadable, st.just(""), st.booleans()),
)


def standing(*looks, setting=""):
    """Of one sign, after readings that lie a whole silence apart."""
    sign = None
    for number, reading in enumerate(looks):
        sign = update_sign(sign, setting, reading, now := NOW + number * (SILENCE + 1))
    return standing_of({"sign": sign}, SILENCE, now)


@given(st.lists(readings, max_size=4))
def test_no_other_sign_can_make_a_working_node_look_dead(others):
    signs = {str(n): update_sign(None, "", x, NOW) for n, x in enumerate([Seen(NOW - SILENCE, ""), *others])}
    assert standing_of(signs, SILENCE, NOW) == "alive"


def test_a_node_with_no_readable_sign_is_unknown_and_not_silent():
    assert standing(Unreadable("no route")) == "unknown"
    assert standing(Seen(NOW, "a"), Unreadable("no route")) == "unknown"
    assert standing(Seen(NOW, "a"), Seen(NOW, "a")) == "silent"


def test_a_refused_connection_counts_only_where_the_node_once_answered():
    refused = Unreadable("nothing listens there", gone=True)
    assert standing(refused) == "unknown"
    assert standing(Seen(NOW, "a"), refused, refused) == "silent"
    moved = update_sign(update_sign(None, "old port", Seen(0, "a"), NOW), "new port", refused, NOW)
    assert standing_of({"health": moved}, SILENCE, NOW) == "unknown"


def test_a_wrong_clock_neither_kills_a_node_nor_keeps_it_alive():
    assert standing(Seen(0, "a"), Seen(1, "b")) == "alive"
    assert standing(Seen(2 * NOW, "a"), Seen(2 * NOW, "a")) == "silent"


def test_a_heartbeat_is_unreadable_until_the_bridge_has_listened_long_enough():
    def read(connected_since):
        return heartbeat("b", [PeerStatus("b", connected_since, NOW - 9000, 0, 0, None)], SILENCE, NOW)

    assert [type(read(x)) for x in (None, NOW - 10, NOW - 2000)] == [Unreadable, Unreadable, Seen]


@given(st.sets(st.sampled_from("abcde"), min_size=1, max_size=4))
def test_exactly_one_living_node_reports_each_dead_one(alive):
    for dead in set("abcde") - alive:
        assert sum(ring.must_report("abcde", node, dead, alive) for node in alive) == 1
