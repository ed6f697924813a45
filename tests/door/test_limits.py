import tomllib
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.runtime.limits import TOO_MUCH
from cells.argus.charter.parsing import read_charter
from cells.watch.config_file import read_params
from colony import ColonyError, MutationRejected, connect, parse_toml
from colony.testing import expand, simulate
from tests.specimens import Note, add, dead


@pytest.mark.parametrize("what", TOO_MUCH)
async def test_past_a_limit_the_door_refuses_and_names_it(what):
    async with simulate() as colony:
        with pytest.raises(MutationRejected, match=r"limit_exceeded.*\d"):
            await colony.apply(TOO_MUCH[what]())
        assert (await colony.ledger.graph()).nodes == []


@pytest.mark.parametrize(
    "condition",
    [
        "(" * 500 + "true" + ")" * 500,
        "!" * 1000 + "true",
        "[" * 500 + "]" * 500,
        "1+" * 500 + "1 > 0",
        "body" + ".a" * 500,
    ],
    ids=lambda condition: condition[:6],
)
async def test_a_deep_condition_is_refused_or_evaluated_and_never_kills_the_process(condition):
    edge = {"from": "a", "to": "b", "condition": condition}
    async with simulate() as colony:
        try:
            await colony.apply(
                {"diff": {"add_nodes": [add("a", "relay"), add("b", "relay")], "add_edges": [edge]}}
            )
        except MutationRejected as rejection:
            assert rejection.code in ("edge_schema", "limit_exceeded")
        else:
            await colony.tell("/a", Note())
            assert await dead(colony) in (["no_route"], ["condition_failed"])


DEEP = "a." * 5000 + "a"
TOO_DEEP = "at most 64 levels deep"
TOO_MANY = "at most 1,000,000 levels of tables"
COSTLY_TOML = {
    "key": (f"{DEEP} = 1", TOO_DEEP),
    "key with no value": (DEEP, TOO_DEEP),
    "header": (f"[{DEEP}]", TOO_DEEP),
    "array of tables": (f"\t[[ {DEEP} ]]", TOO_DEEP),
    "inline table": (f"x = [\n[1.5], {{ y = 1, {DEEP} = 1 }}]", TOO_DEEP),
    "quoted parts": ("""\"\\"#" . '\\'\t.""" * 2500 + "a = 1", TOO_DEEP),
    "empty parts": ('"".' * 5000 + "a = 1", TOO_DEEP),
    "header and key": (f"[{'a.' * 40}a]\n{'b.' * 40}b = 1", TOO_DEEP),
    "keys in inline tables": (f"{'a.' * 20}a = {{" * 5 + "}" * 5, TOO_DEEP),
    "arrays": ("x = " + "[" * 5000, TOO_DEEP),
    "many keys": ("".join(f"k{n}{'.a' * 30} = 1\n" for n in range(5000)), TOO_MANY),
    "many headers": ("".join(f"[k{n}{'.a' * 60}]\n" for n in range(5000)), TOO_MANY),
    "short keys, deep header": (
        f"[{'a.' * 60}a]\n" + "".join(f"k{n}.a=1\n" for n in range(20_000)),
        TOO_MANY,
    ),
    "digits": ("x = 0." + "1" * 500_000, "at most 10,000 characters"),
}


@pytest.mark.parametrize("case", COSTLY_TOML)
def test_costly_toml_is_refused_in_little_memory(case):
    text, limit = COSTLY_TOML[case]
    tracemalloc.start()
    try:
        with pytest.raises(ColonyError, match=rf"{limit}.*at line \d"):
            parse_toml(text)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_toml_with_too_many_values_is_refused_before_it_is_read():
    with pytest.raises(ColonyError, match="at most 1,000,000 keys and values"):
        parse_toml("x = [" + "1," * 1_000_000 + "and then no TOML")


@pytest.mark.parametrize("read", [expand, read_charter, read_params])
def test_every_toml_file_has_the_limits(tmp_path, read):
    (file := tmp_path / "colony.toml").write_text(f"# First line\n{DEEP} = 1")
    with pytest.raises(ColonyError, match=rf"colony\.toml.*{TOO_DEEP} \(at line 2\)"):
        read(file)


async def test_a_mutation_in_toml_has_the_limits(tmp_path):
    async with connect(tmp_path / "c.db", create=True) as colony:
        with pytest.raises(MutationRejected, match=f"limit_exceeded.*{TOO_MANY}"):
            await colony.apply(COSTLY_TOML["many keys"][0], toml=True)


def pieces(*choices):
    common = "a." * 70, "[" * 70, "{", "]", "#", " = ", "é"
    return st.lists(st.sampled_from([*common, *choices]), max_size=6).map("".join)


ONE_LINE = pieces('\\"', "\\\\", "'" * 3).map('"{}"'.format) | pieces('"' * 3, "\\").map("'{}'".format)
BASIC = pieces("\n", '"x', '""x', '\\"', '"\\"', '""\\"', "\\\\", "\\\n", "'" * 3)
LITERAL = pieces("\n", "'x", "''x", "\\", '"' * 3)
COMMENTS = pieces('"' * 3, "'", "\\").map(" #{}\r\n".format)
SCALARS = st.one_of(
    ONE_LINE,
    st.builds(lambda text, quotes: '"' * 3 + text + '"' * quotes, BASIC, st.integers(3, 5)),
    st.builds(lambda text, quotes: "'" * 3 + text + "'" * quotes, LITERAL, st.integers(3, 5)),
    st.sampled_from(["-1.5e+3", "07:32:00.5", "1979-05-27 07:32:00.5Z", "true", f"[{'1.5,' * 70}]"]),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.builds("[{}\n{},\n[{}]]".format, COMMENTS, inner, inner)
        | st.builds("{{ {}.b = {} }}".format, ONE_LINE, inner)
    ),
    max_leaves=4,
)


@settings(deadline=None)
@given(ONE_LINE, VALUES, COMMENTS)
def test_strings_comments_and_floats_neither_count_as_depth_nor_hide_it(key, value, comment):
    text = f"[t.{key}]{comment}{key} = {value}{comment}{'z.' * 61}z = 1\n"
    assert parse_toml(text) == tomllib.loads(text)
    with pytest.raises(ColonyError, match=TOO_DEEP):
        parse_toml(f"{text}{'y.' * 62}y = 1")
