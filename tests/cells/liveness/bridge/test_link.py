from hypothesis import given, settings
from hypothesis import strategies as st

from cells.liveness.bridge.link import LONGEST_WAIT, PeerLink

STEPS = "stage", "send", "deliver", "receipt", "retry"


class Line:
    """Two links, and a server that may deliver any frame of the past at any time, or never."""

    def __init__(self) -> None:
        self.sender, self.receiver = PeerLink(), PeerLink()
        self.outbox, self.frames, self.receipts, self.staged, self.handled = [], [], [], [], []

    def stage(self, pick):
        self.staged.append(payload := b"%d" % len(self.staged) + b" " * (400_000 * (pick % 2)))
        self.outbox.append(self.sender.stage(payload, now=pick))  # A clock that jumps both ways.

    def send(self, _):
        if self.sender.may_send:
            items = [x for x in self.outbox if x.id > self.sender.sent][: self.sender.items_per_frame]
            self.frames.append((self.sender.mark_sent("e", items), items))

    def deliver(self, pick):
        if self.frames:
            head, items = self.frames[pick % len(self.frames)]
            for item in items:
                if self.receiver.is_next(head.epoch, head.confirmed, item):
                    self.receiver.take(head.epoch, item)
                    self.handled.append(item.payload)
            self.receipts.append(self.receiver.mark_sent("f", []).receipts.get("e", 0))

    def receipt(self, pick):
        while self.receipts and self.outbox and self.outbox[0].id <= self.receipts[pick % len(self.receipts)]:
            self.sender.confirm(self.outbox.pop(0))

    def retry(self, _):
        self.sender.rewind(retry=True)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 50)), min_size=30, max_size=120))
def test_whatever_the_server_does_each_item_is_handled_once_and_in_order(steps):
    line = Line()
    for step, pick in steps:
        getattr(line, step)(pick)
        assert line.handled == line.staged[: len(line.handled)]
        assert line.sender.in_flight == sum(item.id <= line.sender.sent for item in line.outbox)
    for _ in line.staged:
        for step in line.retry, line.send, line.deliver, line.receipt:
            step(-1)
    assert line.handled == line.staged
    assert (line.outbox, line.sender.staged, line.sender.staged_bytes) == ([], 0, 0)


def test_retries_back_off_and_send_one_frame_each():
    line, waits = Line(), []
    for _ in range(10):
        line.stage(1)
    for _ in range(8):
        waits.append(line.sender.retry_wait)
        line.retry(0)
        line.send(0)
        line.send(0)
    assert waits == [2, 4, 8, 16, 32, LONGEST_WAIT, LONGEST_WAIT, LONGEST_WAIT]
    assert len(line.frames) == 8
