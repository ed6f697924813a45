from datetime import UTC, datetime
from pathlib import Path

import pytest

from cells.watch.reading.metric_tables import Skipped, find_header, read_samples
from cells.watch.sentinel.recordings import Recording
from cells.watch.sentinel.service_failures import Exits
from colony import ColonyError


def read(*lines):
    path, skipped = Path("t.csv"), Skipped()
    return list(read_samples(path, find_header(path, list(lines)), lines, skipped)), str(skipped)


def times(*texts):
    samples, _ = read("time;value", *(f"{text};1" for text in texts))
    return [datetime.fromtimestamp(each.at).isoformat(" ", "minutes") for each in samples]  # noqa: DTZ006


@pytest.mark.parametrize(
    "text",
    [
        *(
            "13/01/2026 14:05",
            "1/13/2026 2:05 PM",
            "13-01-2026 14:05:00",
            "13.01.2026 14:05",
            "13.1.26 14:05",
        ),
        *("13 Jan 2026 14:05", "13-JAN-26 14:05", "13. Januar 2026 14:05", "Jan 13, 2026, 2:05:00\u202fpm"),
        *("Tuesday, January 13th, 2026 14:05", "2026/1/13 14:05", "1/13/26 14:05", "13/Jan/2026:14:05:00"),
    ],
)
def test_an_unambiguous_time_is_read(text):
    assert times(text) == ["2026-01-13 14:05"]


def test_midnight_noon_and_zones():
    assert times("1/13/2026 12:00 AM", "1/13/2026 12:00 PM") == ["2026-01-13 00:00", "2026-01-13 12:00"]
    samples, _ = read("time;value", "13 Jan 2026 14:05 UTC;1", "13/01/2026 15:05 +0100;1")
    assert {each.at for each in samples} == {datetime(2026, 1, 13, 14, 5, tzinfo=UTC).timestamp()}


def test_a_later_row_shows_the_order_of_day_and_month():
    assert [x[:10] for x in times("01/02/2026", "02/02/2026", "13/02/2026")] == [
        f"2026-02-{day}" for day in ("01", "02", "13")
    ]
    assert [x[:10] for x in times("01/02/2026", "01/13/2026")] == ["2026-01-02", "2026-01-13"]


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["01/02/2026", "02/02/2026", "03/02/2026"], "line 2: .* the day first or the month first"),
        (["13/01/26", "14/01/26"], "line 2: .* the day first or the year first"),
        (["13/01/2026", "01/14/2026"], "line 3: .* the rows above have the day first"),
        (["2026-01-01", "2026-02-30"], "line 3: cannot read the time '2026-02-30'"),
        (["2026-01-01", "13 Foo 2026"], "line 3: cannot read the time"),
        (["46035,5"], "line 2: cannot read the time"),
    ],
)
def test_an_ambiguous_time_is_refused_with_its_line_number(texts, cause):
    with pytest.raises(ColonyError, match=cause):
        times(*texts)


@pytest.mark.parametrize("units", ["UTC,ms", ",ms", "yyyy-mm-dd,[1/s]", "(ISO 8601),m3"])
@pytest.mark.parametrize("total", ["Total,3", ",3", "Total (2 rows),3,,x", "#REF!,3"])
def test_a_row_of_units_and_a_total_are_skipped_with_a_note(units, total):
    samples, note = read("time,lag", units, "2026-01-01,1", "2026-01-02,2", total)
    assert [each.value for each in samples] == [1, 2]
    assert note.startswith("a row with no time on line 2") and note.endswith("and 1 more")


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NV", "#NAME?", "#¡VALOR!", "Err:502", "#####"])
def test_an_error_cell_is_skipped_with_a_note_and_its_column_is_still_read(error):
    samples, note = read("time,a,b", f"2026-01-01,{error},1", "2026-01-02,2,3")
    assert [(each.name, each.value) for each in samples] == [("b", 1), ("a", 2), ("b", 3)]
    assert note == f"an error cell on line 2 ({error!r})"


def test_skipped_rows_are_reported_in_the_caveat(tmp_path):
    (tmp_path / "t.csv").write_text("time,value\n2026-01-01,1\nTotal,1\n")
    recording = Recording(str(tmp_path / "t.csv"), Exits())
    assert list(recording.flags()) == []
    assert recording.caveat.endswith("t.csv: skipped a row with no time on line 3 ('Total')")
