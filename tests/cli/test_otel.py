"""`colony run --otel`."""

import pytest
from opentelemetry import trace

from tests.runtime.test_tracing import provider

__all__ = ["provider"]


@pytest.fixture(autouse=True)
def document(tmp_path):
    (tmp_path / "colony.toml").write_text(
        '[cells.clock]\ntype = "timer"\nparams = { every = "10s", at_start = true }\n'
    )


def test_it_uses_the_global_provider(command, provider, monkeypatch):
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    command("run colony.toml --otel --for 1s")
    assert {span.name for span in provider.spans()} == {"process /clock"}


def test_with_no_provider_it_says_how_to_set_one(command):
    assert "no tracer provider is set" in command("run colony.toml --otel", status=2)
