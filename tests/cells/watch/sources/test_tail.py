import gzip
import os
import shutil

import pytest

from cells.watch.reading.lines import CHUNK_BYTES
from cells.watch.sources.logfile import read_new_lines
from cells.watch.sources.tail import advance


class Follower:
    def __init__(self, pattern):
        self.pattern, self.cursors, self.blind, self.now = str(pattern), None, None, 1000.0

    def read(self):
        texts = []
        while True:
            self.cursors, pieces, self.blind, more = advance(self.pattern, self.cursors, self.now)
            texts += [text for piece in pieces for text in piece.texts]
            if not more:
                return texts


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "app.log").write_bytes(b"one\ntwo\n")
    return tmp_path / "app.log"


def following(pattern):
    follower = Follower(pattern)
    assert follower.read() == ["one", "two"]
    return follower


def rename(log):
    log.rename(f"{log}.1")


def copytruncate(log):
    shutil.copy(log, f"{log}.1")
    os.truncate(log, 0)


def compress(log):
    log.with_name("app.log.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()


@pytest.mark.parametrize("rotate", [rename, copytruncate, compress])
@pytest.mark.parametrize("name", ["app.log", "*.log", "app.log*"])
@pytest.mark.parametrize("fresh", [["x"], ["a line that reaches past the old offset", "and another"]])
def test_rotation_loses_and_repeats_nothing(log, rotate, name, fresh):
    follower = following(log.with_name(name))
    append(log, b"three\n")
    rotate(log)
    append(log, "".join(f"{line}\n" for line in fresh).encode())
    assert follower.read() == ["three", *fresh]
    assert (follower.read(), follower.blind) == ([], None)


def test_two_rotations_while_down_are_read_in_order(log):
    follower = following(log)
    for number, text in (2, b"three\n"), (1, b"four\n"):
        append(log, text)
        os.utime(log, (later := follower.cursors[0].modified + 10 / number, later))
        log.rename(f"{log}.{number}")
    append(log, b"five\n")
    assert follower.read() == ["three", "four", "five"]


def test_a_writer_may_go_on_with_the_renamed_file_for_a_while(log):
    follower = following(log)
    rename(log)
    log.touch()
    assert follower.read() == []
    append(log.with_name("app.log.1"), b"late\nunfinished")
    follower.now += 120
    assert follower.read() == ["late", "unfinished"]
    assert [cursor.path for cursor in follower.cursors] == [str(log)]


def test_a_half_written_line_waits_and_bad_bytes_do_no_harm(log):
    follower = following(log)
    append(log, b"bad \xff\ncaf\xc3")
    assert follower.read() == ["bad \ufffd"]
    append(log, b"\xa9\n")
    assert follower.read() == ["caf\xe9"]


def test_an_endless_line_is_cut_and_counts_once(log):
    follower = following(log)
    append(log, b"x" * 3 * CHUNK_BYTES + b"\nnext\n")
    assert follower.read() == ["x" * 2000, "next"]
    assert follower.cursors[0].line == 4


def test_an_unreadable_file_is_blind_and_does_not_affect_the_others(log):
    os.mkfifo(log.with_name("pipe.log"))
    assert "pipe.log: it is not a regular file" in following(log.with_name("*.log")).blind
    missing = Follower(log.with_name("later.txt"))
    assert (missing.read(), missing.blind) == ([], "there is no such file")
    append(log.with_name("later.txt"), b"here\n")
    assert (missing.read(), missing.blind) == (["here"], None)


def test_a_name_that_is_not_utf8_and_a_missing_home_are_blind(log):
    append(log.with_name("\udcff.log"), b"unread\n")
    assert "is not UTF-8" in following(log.with_name("*.log")).blind
    assert "home directory" in read_new_lines("~nobody-here/app.log", None, 0).blind
