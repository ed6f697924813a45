"""The two questions that the watch asks of its seats, and their exams."""

from collections.abc import Sequence
from functools import cache

from cells.council import Exam, Example, Line, Question
from cells.watch.council.labelled_examples import HARMLESS, TROUBLE, labelled_causes, labelled_lines

ROLES = {
    "operator": "",
    "skeptic": "You are a skeptic: most errors in a log are noise, and the nearest line is often no cause.",
    "steward": "You look after the data and the hardware: disks, memory, power and backups.",
}
"""The shipped briefs. The operator has the question alone, as in the exam."""

SURE = 0.7

# Synthetic and model-labelled. A small model takes the form of its answer from these.
_EXAMPLES = [
    Example(["mariadbd: InnoDB: Database page corruption on disk"], TROUBLE),
    Example(["sshd: Failed password for invalid user admin"], HARMLESS),
    Example(["kernel: probe of parport0 failed with error -2"], HARMLESS),
    Example(["mdadm: array md2 is degraded"], TROUBLE),
    Example(["avahi-daemon: failed to parse a packet, ignoring it"], HARMLESS),
    Example(["duplicity: backup failed: target is not reachable"], TROUBLE),
    Example(["dovecot: Fatal: cannot start, mail storage is missing"], TROUBLE),
    Example(["httpd: error: client denied, file does not exist"], HARMLESS),
]


def is_trouble(text: str, owners: Sequence[Example] = ()) -> Question[str]:
    """The owner's examples come last, so that the others stay in the cache."""
    return Question(
        "You are on call for a Linux server. Is the log line trouble, such as an outage, a failing device or "
        "lost data, or is it harmless noise?",
        [TROUBLE, HARMLESS],
        [text],
        all_clear=HARMLESS,
        sure=SURE,
        examples=[*_EXAMPLES, *owners],
        explain=False,
        look_first=False,
        priority="background",
    )


def what_caused(flagged: str, suspects: Sequence[str]) -> Question[Line]:
    return Question(
        "You are on call for a Linux server. You get a fault, and earlier log lines. Which line shows the "
        "root cause of the fault?",
        Line,
        suspects,
        subject=flagged,
        sure=0.5,
        follow_up="What should the owner check next?",
        look_first=not suspects,
        priority="background",
    )


@cache
def judgement_exam() -> Exam:
    return Exam(is_trouble(""), labelled_lines("exam"))


@cache
def cause_exam() -> Exam:
    return Exam(what_caused("", []), labelled_causes())
