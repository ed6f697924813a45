from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal

from colony import open_colony
from tests.runtime.rig import cause_trouble


@pytest.fixture(params=["running", "stopped"])
def service(request, tmp_path):
    """`service.settle()` lets the colony handle what is due, and returns the jobs that were done."""
    with start_blocking_portal() as portal, ExitStack() as running:

        def start(*cells):
            opening = open_colony(tmp_path / "colony.db", cells=cells)
            return running.enter_context(portal.wrap_async_context_manager(opening))

        def settle():
            portal.call((colony if request.param == "running" else start(service.Worker)).wait_idle)
            running.close()
            return service.done

        service = portal.call(cause_trouble, colony := start())
        service.settle = settle
        service.errors.clear()
        if request.param == "stopped":
            running.close()
        yield service


def test_dead_letters_are_listed_retried_and_dropped_by_filter(command, service):
    first, second, stuck, _ = service.ids

    def listed(options=""):
        return {x["id"] for x in command(f"dead-letters {options} --json")}

    assert len(listed()) == len(listed("--since 1h --code handler_failed")) == 3
    assert listed("--type Job") == listed("--cell worker") == {first, second}
    assert not listed("--cell /work") and "No dead letter matches" in command("dead-letters --code no_route")
    [census] = command("dead-letters --cell /shop --json")
    assert "Census" in command("dead-letters") + command(f"trace {census['id']}")
    assert command(f"trace {census['id']} --json") and "port" in str(census["body"])
    assert "Dropped 1 dead letter." in command(f"dead-letters --drop {first}")
    assert command("dead-letters --retry all --type Job --json")[0]["count"] == 1
    assert command("dead-letters --drop all --cell /shop --json") == [{"count": 1}]
    assert not listed()
    assert "next in line" in command(f"stuck --retry {stuck}")
    assert sorted(service.settle()) == [1, 2, 3]


def test_a_stuck_message_is_listed_and_given_up(command, service):
    stuck = service.ids[2]
    [row] = command("stuck --json")
    assert (row["id"], row["path"], row["attempts"], row["waiting"]) == (stuck, "/worker", 1, 2)
    assert "closed" in command("stuck")
    assert "now a dead letter" in command(f"stuck --give-up {stuck}")
    assert "No cell is stuck" in command("stuck")
    assert [x["id"] for x in command("dead-letters --code given_up --json")] == [stuck]
    assert service.settle() == [3]


def test_bad_input_is_explained_and_changes_nothing(command, service):
    first, _, stuck, waiting = service.ids
    before = command("dead-letters --json"), command("stuck --json")
    for line, status, said in (
        ("dead-letters --retry 999", 1, "not a dead letter"),
        ("dead-letters --retry 0", 1, "no message"),
        ("dead-letters --retry x", 2, "neither"),
        (f"dead-letters --drop {stuck}", 1, "not a dead letter"),
        (f"dead-letters --retry {stuck} --forget pay", 1, "can be forgotten"),
        (f"dead-letters --drop {first} --cell /worker", 1, "filter"),
        ("dead-letters --drop all --code handler_faild", 1, "handler_failed"),
        ("dead-letters --drop all --code caf\udce9", 1, "udce9"),
        ("dead-letters --cell caf\udce9 --type caf\udce9", 0, "No dead letter matches"),
        ("dead-letters --drop all --cell=", 1, "empty"),
        ("dead-letters --drop all --type=", 0, "Dropped 0"),
        ("dead-letters --drop all --since soon", 2, "--since"),
        ("dead-letters --drop all --retry all", 2, "not both"),
        ("dead-letters --drop all --db other.db", 1, "does not exist"),
        (f"stuck --give-up {waiting}", 1, "has not failed"),
        (f"stuck --give-up {first}", 1, "dead letter already"),
        ("stuck --give-up -1", 1, "no message"),
        (f"stuck --retry {10**30}", 1, "colony:"),
        (f"stuck --give-up {10**30}", 1, "colony:"),
    ):
        assert said in command(line, status), line
    assert (command("dead-letters --json"), command("stuck --json")) == before
