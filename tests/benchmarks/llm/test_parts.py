import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.llm.__main__ import PARTS, run
from benchmarks.llm.harness import Bench, at_least, at_most, within
from benchmarks.llm.kit import report
from benchmarks.llm.kit.steps import ON_A_CARD
from benchmarks.llm.memory import fill
from benchmarks.llm.shapes import Shape, write_quantized
from benchmarks.llm.workload import EVIDENCE_TOKENS, Council, TextGenerator
from colony.llm import ModelSpec, open_model


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return write_quantized(
        Shape("llama", vocabulary=1000, tied=False), tmp_path_factory.mktemp("toy") / "m.gguf"
    )


@pytest.fixture
def bench(toy, tmp_path):
    return Bench(str(toy), 1, 1, 1, False, tmp_path / "llama-server", tmp_path, None)


@pytest.mark.parametrize(
    ("check", "outcome"),
    [
        (lambda: at_least("speed", 1.5, 1.5), "met"),
        (lambda: at_least("speed", 1.49, 1.5), "MISSED"),
        (lambda: at_most("wait", 2.01, 2), "MISSED"),
        (lambda: within("memory", 102, 100, 0.03), "met"),
        (lambda: within("memory", 96, 100, 0.03), "MISSED"),
    ],
)
def test_verdict_reaches_the_kit(check, outcome, bench, monkeypatch, capsys):
    monkeypatch.setitem(PARTS, "one", lambda _: iter([check()]))
    assert report.judge(run(["one"], bench), 0, capsys.readouterr().out).outcome == outcome


@pytest.mark.parametrize("part", ["council", "unshared", "decoding", "reuse", "abort", "abilities"])
def test_part_that_lacks_something_says_so_and_does_not_count_as_met(part, bench, capsys):
    assert report.judge(run([part], bench), 0, capsys.readouterr().out).outcome == "not run"


def test_kit_names_only_parts_that_exist():
    assert {step.part for step in ON_A_CARD} <= set(PARTS)


def test_seats_share_their_evidence_or_not_even_a_word(toy):
    writer = TextGenerator(toy)
    shared, apart = (Council.write(writer, 8, shared=shared).systems for shared in (True, False))
    (evidence,) = {system.content.partition("\n")[0] for system in shared}
    assert writer.count(evidence) == pytest.approx(EVIDENCE_TOKENS, abs=10)
    assert len({system.content.split()[0] for system in apart}) == 8


async def test_lane_is_filled_to_its_last_token(toy):
    writer = TextGenerator(toy)
    turns = [(text, writer.count(text)) for text in (writer.text(size) for size in (50, 90))]
    async with open_model(ModelSpec(str(toy), 1, 2048)) as model:
        assert await fill(model, "a", turns, "a") == 2048


@pytest.mark.skipif(sys.platform != "linux", reason="it needs RLIMIT_AS")
def test_all_of_a_device_is_taken_and_given_back():
    # The CPU stands in for a card, under a limit of its address space.
    program = """
import mmap, resource, psutil
from benchmarks.llm.abort import memory_taken
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31, -1))
with memory_taken(0):
    try:
        mmap.mmap(-1, 2**23)
    except OSError:
        print("full")
print(len(mmap.mmap(-1, 2**30)))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[3], capture_output=True)
    assert done.stdout.split() == [b"full", b"%d" % 2**30], done.stderr
