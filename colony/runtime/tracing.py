"""OpenTelemetry spans for turns, steps and model calls. Only a colony with a tracer provider imports this.

Spans carry names and counts. Prompts, bodies and the text of errors may hold secrets, and stay in the ledger.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from colony.ledger.records import StoredMessage
from colony.llm.request import Completion, CompletionRequest
from colony.llm.spec import ModelSpec
from colony.runtime.outgoing import HeaderDict

_W3C = TraceContextTextMapPropagator()
_SETTINGS = "max_tokens", "temperature", "seed", "top_k", "top_p", "presence_penalty", "frequency_penalty"


class Tracing:
    def __init__(self, provider: TracerProvider) -> None:
        if not isinstance(provider, TracerProvider):
            raise TypeError(f"tracer_provider is an OpenTelemetry TracerProvider, not {provider!r:.80}")
        self._tracer = provider.get_tracer("colony", version("colony-cells"))

    def with_current_span(self, headers: HeaderDict) -> HeaderDict:
        """Return a message's `context` headers with the current span, if there is one, as their parent."""
        parent: dict[str, str] = {}
        _W3C.inject(parent)
        kept = {name: x for name, x in (headers or {}).items() if name not in _W3C.fields or not parent}
        return kept | parent or None

    def turn(self, path: str, message: StoredMessage, attempt: int) -> AbstractContextManager[Span]:
        attributes = {
            "messaging.system": "colony",
            "messaging.operation.type": "process",
            "messaging.operation.name": "process",
            "messaging.destination.name": path,
            "messaging.message.id": str(message.id),
            "colony.message.type": message.route,
            "colony.trace": message.trace,
            "colony.attempt": attempt,
            "colony.key": message.key or None,
        }
        # From the message alone: a worker's own context is that of whoever opened the colony.
        headers = {name: x for name, x in (message.context or {}).items() if isinstance(x, str)}
        return self._span(f"process {path}", SpanKind.CONSUMER, attributes, _W3C.extract(headers, Context()))

    def step(self, name: str, function: object) -> AbstractContextManager[Span]:
        """A step's name may hold an id, so the span is named for its function, or for its `Tool`."""
        attributes = {"colony.step": name}
        if tool := getattr(getattr(function, "__self__", None), "tool_name", None):
            attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
            return self._span(f"execute_tool {tool}", SpanKind.INTERNAL, attributes)
        function = getattr(function, "func", function)
        return self._span(f"step {getattr(function, '__name__', name)}", SpanKind.INTERNAL, attributes)

    def model_call(self, spec: ModelSpec, request: CompletionRequest) -> AbstractContextManager[Span]:
        operation = "embeddings" if request.texts else "chat"
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": "openai" if spec.endpoint else "llama.cpp",
            "gen_ai.request.model": spec.name,
        }
        if not request.texts:
            attributes |= {f"gen_ai.request.{name}": getattr(request, name) for name in _SETTINGS}
            attributes["gen_ai.output.type"] = "text" if request.json_schema is None else "json"
        kind = SpanKind.CLIENT if spec.endpoint else SpanKind.INTERNAL
        return self._span(f"{operation} {spec.name}", kind, attributes)

    def note_completion(self, span: Span, done: Completion) -> None:
        span.set_attribute("gen_ai.usage.input_tokens", done.usage.prompt_tokens)
        if not done.vectors:
            reason = "length" if done.truncated else "tool_call" if done.call else "stop"
            span.set_attributes(
                {
                    "gen_ai.usage.output_tokens": done.usage.output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": done.usage.reused_tokens,
                    "gen_ai.usage.reasoning.output_tokens": done.usage.reasoning_tokens,
                    "gen_ai.response.finish_reasons": [reason],
                }
            )

    def note_failure(self, span: Span, kind: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR)

    @contextmanager
    def _span(
        self, name: str, kind: SpanKind, attributes: dict[str, Any], parent: Context | None = None
    ) -> Iterator[Span]:
        span = self._tracer.start_span(
            name, parent, kind, {k: v for k, v in attributes.items() if v is not None}
        )
        with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
            try:
                yield span
            except Exception as error:
                self.note_failure(span, type(error).__qualname__)
                raise
