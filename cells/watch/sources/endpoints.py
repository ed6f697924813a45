"""The cell that checks servers: pages, ports, certificates and exporters."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated

from msgspec import Meta, field

from cells.watch.sources import certificates, http_checks, prometheus, tcp
from cells.watch.sources.certificates import Certificate
from cells.watch.sources.http_checks import HttpCheck
from cells.watch.sources.probe import Name, PollingSource, Sensor, threaded
from cells.watch.sources.prometheus import Scrape
from cells.watch.sources.tcp import Port


class Endpoints(PollingSource):
    """Checks web pages, TCP ports and certificates, and reads Prometheus endpoints."""

    http: Annotated[list[Name | HttpCheck], Meta(max_length=100)] = field(default_factory=list)
    prometheus: Annotated[list[Scrape], Meta(max_length=20)] = field(default_factory=list)
    tcp: Annotated[list[Name | Port], Meta(max_length=100)] = field(default_factory=list)
    certificates: Annotated[list[Name | Certificate], Meta(max_length=100)] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sensors()

    def all_pages(self) -> list[HttpCheck]:
        return [HttpCheck(each) if isinstance(each, str) else each for each in self.http]

    def all_ports(self) -> list[Port]:
        return [Port(each) if isinstance(each, str) else each for each in self.tcp]

    def all_certificates(self) -> list[Certificate]:
        return [Certificate(each) if isinstance(each, str) else each for each in self.certificates]

    def sensors(self) -> Mapping[str, Sensor]:
        named: list[tuple[str, Sensor]] = [
            *((x.shown, partial(http_checks.look, x)) for x in self.all_pages()),
            *((f"prometheus:{x.shown}", partial(prometheus.look, x)) for x in self.prometheus),
            *((f"tcp:{x.address}", partial(tcp.look, x)) for x in self.all_ports()),
            *(
                (f"certificate:{x.shown}", threaded(partial(certificates.look, x)))
                for x in self.all_certificates()
            ),
        ]
        sensors: dict[str, Sensor] = {}
        for number, (name, sensor) in enumerate(named, 1):
            sensors[f"{name} ({number})" if name in sensors else name] = sensor
        return sensors
