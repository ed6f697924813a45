import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pytest
from trio.abc import Clock
from typer.testing import CliRunner, Result

import colony
from cells.agent.brief import question
from cells.agent.brief.excerpts import read_tree
from cells.agent.brief.planted_bugs import parse_planted
from cells.agent.brief.question import FAULTY, SOUND, code_exam
from cells.agent.brief.reader import ExcerptReader
from cells.agent.brief.report import Brief, as_text
from cells.agent.brief.review import review
from colony.cli import app
from colony.llm import ModelError
from colony.llm.request import CompletionRequest
from colony.testing import ScriptedModel, simulate
from tests.cells.agent.rig import colony_command, commit

FILES = {
    "README.md": "# Shop\n\nRun `make serve` to start.\n",
    "app/pay.py": "import os\n\n\ndef pay(order):\n    return eval(order.total)\n",
    "app/long file.py": "".join(f"value_{n} = {n}\r\n" for n in range(100)),
    "logo.png": "\0PNG",
}


EXAM = parse_planted(Path(question.__file__).with_name("exam.txt").read_text())
PLANTED = [json.dumps(x.faulty.lines[x.line - 1]) for x in EXAM]
REASON = "It passes the order to eval \x1b[H unchecked."


def prompt(request: CompletionRequest) -> str:
    return "\n".join(message.content for message in request.messages)


def vote(is_faulty: bool) -> dict[str, float]:
    return {FAULTY: 0, SOUND: -4} if is_faulty else {FAULTY: -4, SOUND: 0}


def reader(
    request: CompletionRequest, objector: str = "a critic", reason: str = REASON, line: int = 5
) -> object:
    """It knows the exam's answers, and one seat objects to `eval`."""
    text = prompt(request)
    if not request.options:
        return {"lines": [line], "reason": reason}
    if any(f'"{x.sound.path}"' in text for x in EXAM):
        return vote(any(x in text for x in PLANTED))
    return vote(f"You are {objector}" in text and "eval(" in text)


async def sit(repo: Path, model: ScriptedModel, excerpts: int = 2, seconds: float = 600) -> Brief:
    async with simulate(cells=[ExcerptReader], model=model) as running:
        return await review(running, "some/model", read_tree(repo), excerpts, seconds, lambda _: None)


@pytest.fixture
def repo(tmp_path: Path) -> Path:
    commit(tmp_path, FILES)
    (tmp_path / "app/pay.py").write_text("not committed")
    return tmp_path


@pytest.fixture
def command(repo: Path, monkeypatch: pytest.MonkeyPatch) -> Callable[..., Result]:
    def run(script: Callable[[CompletionRequest], object], *options: str) -> Result:
        monkeypatch.setattr(colony, "open_colony", partial(simulate, model=ScriptedModel(script)))
        return CliRunner().invoke(app, ["brief", str(repo), "--model", "some/model", *options])

    return run


async def test_a_disagreement_has_its_file_and_line_and_the_critic_never_praises(repo: Path) -> None:
    brief = await sit(repo, model := ScriptedModel(reader))
    [dispute] = brief.disagreements
    assert (dispute.path, dispute.line) == ("app/pay.py", 5)
    assert [(x.seat, x.verdict, x.quote) for x in dispute.remarks] == [
        ("critic", "problem", "return eval(order.total)"),
        ("architect", "sound", "return eval(order.total)"),
        ("operator", "sound", ""),
        ("newcomer", "sound", ""),
    ]
    assert {x.verdict for x in brief.remarks if x.seat == "critic"} == {"problem", "nothing_found"}
    assert not any(re.search("unchecked| said ", prompt(request)) for request in model.requests)
    text = "\n".join(as_text(brief))
    assert "app/pay.py:5" in text and "passed its exam, with 32 of 32" in text and "\x1b" not in text


async def test_a_problem_that_all_seats_see_is_explained_and_shown_once(repo: Path) -> None:
    brief = await sit(repo, model := ScriptedModel(partial(reader, objector="a")))
    assert (len(brief.problems), brief.disagreements) == (4, [])
    assert sum(not request.options for request in model.requests) == 1
    text = "\n".join(as_text(brief))
    assert "disputes: 1\n  app/pay.py:5  architect + operator + newcomer + critic: It passes" in text


async def test_the_seats_that_read_an_excerpt_share_its_prefix(repo: Path) -> None:
    await sit(repo, model := ScriptedModel(reader))
    votes = [x.messages for x in model.requests if x.options and "make serve" in prompt(x)]
    assert len(votes) == 4 and all(x[:-1] == votes[0][:-1] for x in votes)
    assert "make serve" not in votes[0][-1].content


@pytest.mark.parametrize("objector", ["a", "a critic"])
@pytest.mark.parametrize(
    ("reason", "line"), [("r r r r r r r r", 5), ("It calls `pickle.loads` on the order.", 5), (REASON, 999)]
)
async def test_a_reason_that_fails_the_checks_is_not_shown(
    repo: Path, objector: str, reason: str, line: int
) -> None:
    brief = await sit(repo, ScriptedModel(partial(reader, objector=objector, reason=reason, line=line)))
    assert {(x.line, x.reason, x.quote) for x in brief.remarks} == {(None, "", "")}
    assert "no reason passed the checks" in "\n".join(as_text(brief))


async def test_a_secret_reaches_neither_the_model_nor_the_report(tmp_path: Path) -> None:
    commit(tmp_path, {"pay.py": "eval(order, password='hunter2')\n"})
    brief = await sit(tmp_path, model := ScriptedModel(partial(reader, line=1)))
    assert brief.disagreements[0].remarks[0].quote.startswith("eval(order")
    assert "hunter2" not in repr([brief, model.requests])


async def test_what_nobody_read_is_exactly_the_rest(repo: Path) -> None:
    brief = await sit(repo, ScriptedModel(reader), 2)
    read = {(x.path, line) for x in brief.remarks for line in range(x.first, x.last + 1)}
    unread = {
        (x.path, line) for x in brief.unread for first, last in x.ranges for line in range(first, last + 1)
    }
    every = {(path, n + 1) for path, text in FILES.items() for n in range(text.count("\n"))}
    assert unread and unread == every - read and brief.lines_read == len(read)
    assert (brief.unread[-1].path, brief.unread[-1].reason) == ("logo.png", "not text in UTF-8")


async def test_an_excerpt_whose_seats_failed_counts_as_unread(repo: Path) -> None:
    def failing(request: CompletionRequest) -> object:
        return ModelError("out of memory") if "make serve" in prompt(request) else reader(request)

    brief = await sit(repo, ScriptedModel(failing))
    assert "README.md" in [x.path for x in brief.unread]
    assert "4 readings failed: out of memory" in as_text(brief)


async def test_the_time_starts_after_the_exam_and_the_brief_is_of_what_was_read_in_it(
    repo: Path, autojump_clock: Clock
) -> None:
    brief = await sit(repo, ScriptedModel(reader, seconds=10), 10, 75)
    assert 0 < brief.lines_read < brief.lines
    assert "failed" not in {x.verdict for x in brief.remarks}


def test_the_command_says_that_an_exam_comes_first(command: Callable[..., Result]) -> None:
    done = command(reader)
    assert "first sits an exam" in done.stderr and "Disagreements: 1" in done.stdout


def test_a_model_that_fails_the_exam_reads_nothing_and_says_so(command: Callable[..., Result]) -> None:
    def alarmist(request: CompletionRequest) -> object:
        assert "make serve" not in prompt(request)
        return vote(True)

    done = command(alarmist)
    assert (done.exit_code, done.stdout) == (1, "")
    assert re.search("failed its exam, with .* of 32 .*name a larger model", said(done))
    found = json.loads(command(alarmist, "--json").stdout)
    assert (found["exam"]["passed"], found["lines_read"], found["remarks"]) == (False, 0, [])


def test_a_model_error_is_not_reported_as_a_failed_exam(command: Callable[..., Result]) -> None:
    done = command(lambda _: ModelError("out of memory"))
    assert done.exit_code == 1 and "could not be examined: out of memory" in said(done)


def test_running_out_of_time_gives_an_error_that_names_the_option(command: Callable[..., Result]) -> None:
    assert "0s ran out; allow more with --for" in said(command(reader, "--for", "0s"))


def said(done: Result) -> str:
    return f"{done.stderr}{done.exception}"


def test_the_exam_and_the_benchmark_share_no_case() -> None:
    files = sorted((Path(__file__).parents[4] / "benchmarks/agent/brief_cases").iterdir())
    cases = [*EXAM, *(case for file in files for case in parse_planted(file.read_text()))]
    assert len({x.faulty.lines[x.line - 1].strip() for x in cases}) == len(cases) > len(EXAM)
    assert len(code_exam().cases) == 2 * len(EXAM)
    for sound, faulty, line in cases:
        pairs = enumerate(zip(sound.lines, faulty.lines, strict=True), 1)
        assert [at for at, (a, b) in pairs if a != b] == [line]


def test_a_folder_of_a_repository_is_read_alone(repo: Path) -> None:
    tree = read_tree(repo / "app")
    assert {excerpt.path for excerpt in tree.excerpts} == set(tree.changes) == {"pay.py", "long file.py"}


def test_a_folder_outside_git_is_refused_in_one_line(tmp_path: Path) -> None:
    done = colony_command("brief", tmp_path)
    assert done.returncode == 1 and re.fullmatch("colony: .*not a git repository.*\n", done.stderr)


def test_a_model_that_is_not_there_is_refused_in_a_line(repo: Path) -> None:
    done = colony_command("brief", repo, "--model", repo / "absent.gguf", "--json")
    assert done.returncode == 1 and re.fullmatch("colony: .*there is no model file.*\n", done.stderr)


@pytest.mark.model
def test_a_tiny_real_model_fails_the_exam(repo: Path) -> None:
    done = colony_command("brief", repo, "--model", "HuggingFaceTB/SmolLM2-135M-Instruct")
    assert (done.returncode, done.stdout) == (1, "") and "failed its exam" in done.stderr
