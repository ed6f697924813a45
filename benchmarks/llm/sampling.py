"""What choosing a token costs, with and without a grammar. The exit status is 1 if a target is missed.

    python -m benchmarks.llm.sampling llama.cpp/models/ggml-vocab-gemma-4.gguf

Any GGUF will do, since only its vocabulary is read. The logits are made up, and times are CPU time.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import llama_cpp
import numpy as np
from pydantic import BaseModel, Field, HttpUrl

from benchmarks.llm.harness import verdict
from colony.llm import ChatMessage
from colony.llm.answer_schema import AnswerSchema
from colony.llm.llama.grammar.matcher import Grammar
from colony.llm.llama.native import initialize
from colony.llm.llama.sampling import Sampler
from colony.llm.llama.sampling_filters import Floats
from colony.llm.llama.vocabulary import Vocabulary
from colony.llm.request import CompletionRequest

MOST_MILLISECONDS = 1.0
TOKENS = 500

USUAL: dict[str, Any] = {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
SETTINGS: dict[str, dict[str, Any]] = {
    "greedy": {},
    "temperature alone": {"temperature": 1},
    "top-k 40, top-p 0.95, min-p 0.05": USUAL,
    "the same and three penalties": USUAL
    | {"repeat_penalty": 1.1, "presence_penalty": 1, "frequency_penalty": 0.1},
    "top-p 0.95, no top-k": {"temperature": 1, "top_p": 0.95},
    "top-p 0.1, no top-k": {"temperature": 1, "top_p": 0.1},
    "top-p 0.001, no top-k": {"temperature": 1, "top_p": 0.001},
    "min-p 0.05, no top-k": {"temperature": 1, "min_p": 0.05},
    "top-k 50,000": {"temperature": 1, "top_k": 50_000},
}


class Incident(BaseModel):
    severity: Literal["info", "warning", "critical"]
    summary: str = Field(max_length=200)
    since: date
    hosts: set[str] = Field(max_length=4)
    runbook: HttpUrl
    confidence: float = Field(ge=0, le=1)
    notes: str


REPORT = {
    "severity": "critical",
    "summary": "The disk under /var/lib/postgresql is full, and the database has refused writes since.",
    "since": "2026-03-14",
    "hosts": ["db-1.internal", "db-2.internal"],
    "runbook": "https://wiki.example.org/runbooks/full-disk",
    "confidence": 0.85,
    "notes": "Old WAL segments were not archived. Free some space first, and then restart the archiver. " * 2,
}


@contextmanager
def open_vocabulary(path: Path | str) -> Iterator[Vocabulary]:
    initialize()
    params = llama_cpp.llama_model_default_params()
    params.vocab_only = True
    if not (model := llama_cpp.llama_model_load_from_file(os.fsencode(path), params)):
        sys.exit(f"{path} is not a GGUF file")
    try:
        yield Vocabulary(model)
    finally:
        llama_cpp.llama_model_free(model)


def milliseconds(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    began = time.thread_time()
    result = work(*arguments)
    return 1000 * (time.thread_time() - began), result


def sampler(vocabulary: Vocabulary, how: dict[str, Any], seed: int = 0) -> Sampler:
    return Sampler(CompletionRequest((ChatMessage("user", ""),), seed=seed, **how), vocabulary)


def check_speed(what: str, times: list[float]) -> bool:
    figure = f"{fmean(times):.2f} ms a token, worst {max(times):.1f}"
    return verdict(what, figure, f"under {MOST_MILLISECONDS:g} ms", fmean(times) < MOST_MILLISECONDS)


def without_grammar(vocabulary: Vocabulary, noise: list[Floats]) -> Iterator[bool]:
    for shape, spread in ("peaked", 5), ("flat", 0.1):
        for name, how in SETTINGS.items():
            sample = sampler(vocabulary, how).sample
            times = [milliseconds(sample, spread * noise[n % len(noise)])[0] for n in range(TOKENS)]
            yield check_speed(f"{shape}, {name}", times)


def with_grammar(vocabulary: Vocabulary, noise: list[Floats]) -> Iterator[bool]:
    """A trained model's best token mostly fits its schema. That of random weights mostly does not."""
    schema = AnswerSchema(Incident).json_schema
    first, _ = milliseconds(Grammar.from_schema, schema, vocabulary)
    later, _ = milliseconds(Grammar.from_schema, schema, vocabulary)
    print(f"  a model's first grammar takes {first:.0f} ms, and a later one {later:.1f} ms")
    report = vocabulary.tokenize(json.dumps(REPORT), continues=True)
    for model, script in ("a model that knows its answer", report), ("random logits", []):
        for name, how in ("greedy", {}), ("sampled", USUAL):
            times: list[float] = []
            while len(times) < TOKENS:
                grammar, sample = (
                    Grammar.from_schema(schema, vocabulary),
                    sampler(vocabulary, how, len(times)).sample,
                )
                for step in range(len(report)):
                    scores = 3 * noise[len(times) % len(noise)]
                    scores[script[step : step + 1]] = 40
                    times.append(milliseconds(sample, scores, grammar)[0])
                    if grammar.ended:
                        break
            yield check_speed(f"under a schema, {model}, {name}", times)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.llm.sampling", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="GGUF")
    met: list[bool] = []
    for path in parser.parse_args().files:
        with open_vocabulary(path) as vocabulary:
            size = llama_cpp.llama_vocab_n_tokens(vocabulary.pointer)
            print(f"{path.name}: {size:,} tokens", flush=True)
            noise = list(np.random.default_rng(0).standard_normal((31, size), np.float32))
            met += *without_grammar(vocabulary, noise), *with_grammar(vocabulary, noise)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
