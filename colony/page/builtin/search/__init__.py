"""The finders for traces, failures, dead letters and mutations."""

from colony.page.builtin.search import dead_letters, failures, mutations, traces
from colony.page.extension import Extension

extension = Extension(
    panels=[traces.panel],
    views=[mutations.view],
    finders=[traces.finder, failures.finder, dead_letters.finder, mutations.finder],
)
