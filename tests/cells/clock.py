"""Setting the clock of a simulated colony, while the event loop's runs on."""

import anyio
import pytest

from colony import testing
from colony.testing import EPOCH


def set_clock(monkeypatch: pytest.MonkeyPatch, *, ahead: float) -> None:
    monkeypatch.setattr(testing, "EPOCH", EPOCH + ahead)


async def wrong_for_a_while(monkeypatch: pytest.MonkeyPatch, seconds: float = 120) -> None:
    """Put the clock a year ahead, and then right again."""
    set_clock(monkeypatch, ahead=365 * 86400)
    await anyio.sleep(seconds)
    set_clock(monkeypatch, ahead=0)
