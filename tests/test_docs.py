"""The docs' examples run, and the reference lists what is public."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

import colony
from cells.basic.store import Select, Store
from colony.ledger.records import DeadLetterCode
from colony.testing import expand

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/*/*.md")),
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def python(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


PROGRAMS = list(
    zip(blocks("docs/tutorial/library.md", "python"), blocks("docs/tutorial/library.md", "text"), strict=True)
)


@pytest.mark.parametrize("number", range(len(PROGRAMS)))
def test_each_program_of_the_tutorial_prints_what_it_says(tmp_path, number):
    program, printed = PROGRAMS[number]
    assert python(tmp_path, "-W", "error", "-c", program) == printed


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial/library.md"])
def test_the_first_example_goes_on_where_it_stopped(tmp_path, page, backend):
    program = blocks(page, "python")[0].replace("anyio.run(main)", f"anyio.run(main, backend={backend!r})")
    first, second = (int(python(tmp_path, "-W", "error", "-c", program)) for _ in range(2))
    assert second == 2 * first > 0


def test_mypy_passes_the_tutorial_and_catches_a_wrong_cell_message_or_reply(tmp_path):
    for number, (program, _) in enumerate(PROGRAMS):
        (tmp_path / f"program{number}.py").write_text(program)
    wrong = [
        "await worker.tell(Meter.charge, Job(1))  # type: ignore[arg-type]",
        "await meter.tell(Meter.charge, Spent())  # type: ignore",
        "text: str = await meter.ask(Meter.charge, Job(1))  # type: ignore[arg-type]",
        "Job(1).cost = 2  # type: ignore[misc]",
        "Worker(markup='1')  # type: ignore[arg-type]",
    ]
    # Under --strict an ignore that is not needed is an error.
    lines = "".join(f"        {line}\n" for line in wrong)
    (tmp_path / "wrong.py").write_text(PROGRAMS[0][0].replace("        await colony.wait_idle()\n", lines))
    assert "Success" in python(ROOT, "-m", "mypy", "--strict", *map(str, tmp_path.glob("*.py")))


def test_the_example_colony_toml_counts_its_ticks(tmp_path, bwrap):
    (tmp_path / "colony.toml").write_text(blocks("docs/reference/documents.md", "toml")[0])

    async def main():
        async with colony.open_colony(root=tmp_path / "colony.toml") as running:
            await running.wait_idle()
            return await running.ref("/totals", Store).ask(Store.select, Select("seen"))

    assert anyio.run(main) == [{"ticks": 1}]


def test_the_examples_of_changes_are_valid(tmp_path, bwrap):
    for document in blocks("docs/guides/changes.md", "toml"):
        (tmp_path / "colony.toml").write_text(document)
        assert expand(tmp_path / "colony.toml")[0]

    async def main():
        async with colony.open_colony() as running:
            return await running.apply(blocks("docs/reference/door.md", "json")[0])

    assert len(anyio.run(main).changes) == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], target


def test_the_reference_lists_every_public_name():
    words = set(re.findall(r"`(\w+)", (ROOT / "docs/reference/api.md").read_text()))
    names = {*colony.__all__, *DeadLetterCode}
    for module in "llm", "testing", "terminal", "server":
        names |= set(importlib.import_module(f"colony.{module}").__all__)
    for cls in colony.Colony, colony.Context, colony.Ref, colony.Remote, colony.Ledger:
        names |= {name for name in vars(cls) if not name.startswith("_")}
    assert names - words == set()
    assert all(hasattr(colony, name) for name in colony.__all__)


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        (
            "from colony import *",
            "llama_cpp numpy pydantic starlette anycorn httpx jinja2 typer cel cells opentelemetry",
        ),
        ("import colony.cli; colony.cli.app(['--help'], standalone_mode=False)", "anyio msgspec rich"),
    ],
)
def test_importing_loads_nothing_heavy(tmp_path, program, unwanted):
    loaded = python(tmp_path, "-c", f"{program}; import sys; print(*sys.modules)").splitlines()[-1].split()
    assert set(loaded).isdisjoint(unwanted.split())


@pytest.mark.parametrize("page", ["docs/guides/council.md", "docs/design/watch-council.md"])
def test_the_councils_documents_are_valid(tmp_path, page):
    [document] = blocks(page, "toml")
    (tmp_path / "colony.toml").write_text('template = "watch"\n' * ("[params" in document) + document)
    assert expand(tmp_path / "colony.toml")[0]
