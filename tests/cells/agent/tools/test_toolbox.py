import time
from pathlib import Path
from typing import Literal

import pytest

from cells.agent.mind.tool_schemas import loosen, signature
from cells.agent.tools import Outcome, Toolbox, tool
from cells.agent.tools.files import FileTools
from cells.toolbox.messages import CallTool, ListTools
from colony import Context, State, open_colony
from colony.llm.llama.grammar.narrowing import narrow
from tests.cells.agent.rig import DAY, commit


class Level(State):
    watts: int = 0


class Lamp(Toolbox):
    @tool
    async def dim(
        self, watts: int, ctx: Context[Level], room: Literal["hall", "attic"] = "hall"
    ) -> dict[str, int]:
        """Set the lamp."""
        was, ctx.state.watts = ctx.state.watts, 60 // watts and watts
        return {room: was}


async def test_the_signature_is_the_schema_and_a_bad_call_is_an_answer() -> None:
    async with open_colony() as colony:
        lamp = await colony.spawn("/lamp", Lamp())
        [spec] = await lamp.ask(Lamp.list_tools, ListTools())
        assert (spec.name, spec.description) == ("dim", "Set the lamp.")
        assert signature(loosen(spec.schema)) == "watts: integer, room?: attic|hall"
        for arguments, said in [
            ({"watts": 40}, '{"hall":0}'),
            ({"watts": 0}, "by zero"),
            ({"watt": 1}, "unknown field `watt`"),
            ({"watts": 5}, '{"hall":40}'),
        ]:
            outcome = await lamp.ask(Lamp.call_tool, CallTool("dim", arguments))
            assert said in outcome.text and outcome.failed != said.startswith("{")


def test_a_tool_with_no_types_is_refused() -> None:
    class Vague(Toolbox):
        @tool
        async def do(self, thing) -> None: ...

    with pytest.raises(ValueError, match="thing must be one value, with a type"):
        Vague()


@pytest.mark.parametrize(
    "part",
    [
        {"type": "string", "format": "uri", "pattern": "^x", "maxLength": 10**6},
        {"$ref": "#"},
        {"$ref": "https://example.invalid/schema"},
        {"oneOf": [{"type": ["string", "null"]}, False], "not": {}},
        {"type": "array", "uniqueItems": True, "items": [{"type": "number"}]},
        {"type": "object", "properties": {}, "required": ["ghost"]},
        {"enum": []},
    ],
)
def test_any_schema_loosens_to_one_that_a_grammar_holds(part: dict[str, object]) -> None:
    schema = loosen({"type": "object", "properties": {"a": part}, "required": ["a"]})
    assert "a" in narrow(schema)["properties"]


async def test_files_are_read_with_their_true_age_and_only_inside_the_folder(tmp_path: Path) -> None:
    folder, long_ago = tmp_path / "desk", int(time.time() - 40 * DAY)
    commit(folder, {"a.txt": "token=hunter22\nhello", ".env": "x", "long.txt": "line\n" * 500}, long_ago)
    (tmp_path / "outside").write_text("x")
    (folder / "link").symlink_to(tmp_path / "outside")
    async with open_colony() as colony:
        files = await colony.spawn("/files", FileTools(str(folder)))

        async def read(path: str, **more: int) -> Outcome:
            return await files.ask(FileTools.call_tool, CallTool("read_file", {"path": path, **more}))

        assert await read("a.txt") == Outcome("token=[redacted]\nhello", written=long_ago)
        assert (await read("long.txt", page=3)).text == "(page 3 of 3)" + "\nline" * 100
        assert (await read(".")).text == "a.txt\nlink\nlong.txt"
        for path in "../outside", str(tmp_path / "outside"), "link", ".env", ".git/config", "gone", "a\0":
            assert (await read(path)).failed
        assert (
            await files.ask(FileTools.call_tool, CallTool("list_files", {}))
        ).text == "a.txt\nlink\nlong.txt"
