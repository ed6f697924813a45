"""What the watch adds to the page, to `colony status` and to /metrics."""

from cells.watch.gate_commands import Acknowledge, IgnoreAlerts, MuteAlerts, SayItMattered, SendFullText
from cells.watch.page import finder, incident, incidents, metrics, mutes, pushes, sources
from cells.watch.page.status_json import status_json
from colony.page import Extension

extension = Extension(
    panels=[incidents.panel, pushes.panel, sources.panel, mutes.panel],
    counts=metrics.counts,
    gauges=metrics.gauges,
    views=[incident.view],
    finders=[finder.finder],
    commands=[Acknowledge, IgnoreAlerts, MuteAlerts, SayItMattered, SendFullText],
    status_json=status_json,
)
