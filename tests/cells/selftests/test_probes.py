from cells.selftests.check import monitors
from cells.watch.doctor_checks import watch

CHECKS = """template = "watch"
[params]
logs.paths = []
journal.enabled = false
machine = {memory = false, disks = [], gpu = false}
endpoints.tcp = ["unused.invalid:1", {address = "unused.invalid:2", severity = "critical"}]
endpoints.certificates = ["unused.invalid", {file = "gone.pem", warning = "30d"}]
commands.checks.raid = ["touch", "ran"]
pings.key = "0123456789abcdef"
pings.jobs = {backup = "1d", taxes = {cron = "0 0 1 1 *"}}
"""


async def test_each_kind_of_check_trips_and_no_command_of_the_owners_is_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "colony.toml").write_text(CHECKS)
    assert [status for _, status, _ in await monitors(file, [])] == ["ok"] * 7
    assert not (tmp_path / "ran").exists()


async def test_with_no_sink_none_of_them_trips(tmp_path):
    (file := tmp_path / "colony.toml").write_text(f"{CHECKS}console.enabled = false\n")
    assert [status for _, status, _ in await monitors(file, [])] == ["fail"] * 7


async def test_doctor_runs_each_command_and_tries_the_port(tmp_path, server):
    quiet = CHECKS.partition("endpoints")[0]
    more = (
        f'commands.checks.raid = ["no-such-plugin"]\n'
        f'pings = {{listen = "{server.address}", key = "0123456789abcdef", jobs.a = "1d"}}'
    )
    (file := tmp_path / "colony.toml").write_text(quiet + more)
    said = "\n".join(f"{status} {detail}" for _, status, detail in await watch(file, []))
    assert "fail command:raid is BLIND: cannot run no-such-plugin" in said
    assert f"warn {server.address} is in use" in said and f"http://{server.address}/KEY/a" in said


async def test_a_rule_is_tried_with_its_count_and_one_that_is_off_fails(tmp_path):
    rules = r"""sentinel.rules = [
        {name = "guessing", match = 'Failed login from (?P<who>[a-z]{5})', unless = "admin", count = 1200},
        {name = "slow", match = '(\w+ ?)+ denied'},
        {name = "ahead", match = 'ERROR(?! 404)'},
        {name = "greek", match = '\p{Greek}'},
    ]"""
    (file := tmp_path / "colony.toml").write_text(
        f'template = "watch"\n[params]\nlogs.paths = ["a"]\njournal.enabled = false\n{rules}'
    )
    rows = [(status, detail) for _, status, detail in await monitors(file, []) if "the rule '" in detail]
    assert [status for status, _ in rows] == ["ok", "ok", "fail", "warn"], rows
    assert "1,200 lines" in rows[0][1] and "lookahead" in rows[2][1]
