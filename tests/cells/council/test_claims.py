import pytest

from cells.council import Claim, Line, Question
from cells.council.ballots import BallotAnswer
from cells.council.claims import claim_of, follow_up_of

LINES = ["backup: cannot write /srv/a.tar: disk is 100% full", "cron: job 4711 started", "备份失败，磁盘已满"]  # noqa: RUF001
BALLOT = Question("Why does the backup fail?", bool, LINES).ballot(
    "a", 1, [Line(*x) for x in enumerate(LINES, 1)]
)


@pytest.mark.parametrize(
    ("reason", "cites"),
    [
        ("The disk filled up, so the backup failed.", ["1"]),
        ('It says "Disk is 100% full" for /srv/a.tar.', ["1"]),
        ("Job 4711 began, and then the disk wasn't free.", ["2", "1"]),
        ("磁盘已满所以这次备份没有完成", ["3"]),
    ],
)
def test_a_grounded_reason_is_accepted_with_the_lines_it_cites(reason, cites):
    claim = claim_of(BallotAnswer(reason=reason, cites=cites), BALLOT)
    assert (claim.text, [x.text for x in claim.cites]) == (reason, [LINES[int(x) - 1] for x in cites])


@pytest.mark.parametrize(
    ("reason", "cites"),
    [
        ("r", ["1"]),
        ("", ["1"]),
        ("disk disk disk full full full backup backup", ["1"]),
        ("............ 100", ["1"]),
        ("Why does the backup fail?", ["1"]),
        ("The disk filled up.", []),
        ("The disk filled up.", ["9"]),
        ("The disk filled up.", ["2"]),
        ("The backup waited as cron started job 4711.", ["1"]),
        ("A: cannot write /srv/a.tar: disk is 100% full", ["1"]),
        ("Das Wetter war heute wirklich schön.", ["1"]),
        ("The weather was rather poor.", ["1"]),
        ("The disk is 97% full.", ["1"]),
        ("The disk is 10% full.", ["1"]),
        ("The disk under /var/lib is full.", ["1"]),
        ('The backup says "permission denied".', ["1"]),
        ("The backup says `job 4711 started`.", ["1"]),
        ("The disk is full and " + " ".join(f"{a}{b}z" for a in "abcdefgh" for b in "abcdefgh")[:219], ["1"]),
    ],
)
def test_junk_and_invention_are_never_shown(reason, cites):
    assert claim_of(BallotAnswer(reason=reason, cites=cites), BALLOT) is None


@pytest.mark.parametrize(
    ("advice", "shown"),
    [
        ("See what else fills that disk.", True),
        ("On the disk, run `wipefs --all` at once.", False),
        ("Free the disk on 7 separate nights.", False),
        ("See why cron started its job.", False),
    ],
)
def test_advice_is_checked_like_a_reason(advice, shown):
    claim = Claim("The disk filled up.", BALLOT.lines[:1])
    assert follow_up_of(BallotAnswer(follow_up=advice), BALLOT, claim) == advice * shown
