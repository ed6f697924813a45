"""The open faults that hard rules have flagged in one log. A recovery is sent only for an open fault."""

from collections.abc import Iterator

from msgspec import Struct

from cells.alerts.incident_keys import service_key
from cells.alerts.messages import Recovered
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.flags import FlagDetails
from cells.watch.sentinel.hard_rules import HardRuleMatch

MAX_STATES = 256
_REBUILT = "recovery done"


class OpenFault(Struct, omit_defaults=True):
    key: str
    fact: str
    summary: str
    array: str = ""
    """The key of the md array whose rebuilding ends it."""
    missing: int = 0
    """How many of that array's disks it stands for."""
    until_boot: bool = False


class OpenFaults(Struct):
    faults: list[OpenFault] = []

    def begin(
        self, record: LogRecord, hit: HardRuleMatch, key: str, claim: FlagDetails
    ) -> tuple[str, FlagDetails]:
        """Remember a fault, and return how to flag it."""
        fault, fields = OpenFault(key, claim.fact or claim.kind, claim.summary), hit.fields
        fault.until_boot = hit.rule.until_boot
        if fields["array"] and claim.kind != "raid_lost":
            fault.array = _array_key(record, hit)
            fault.missing = int(fields["want"]) - int(fields["have"]) if fields["have"] else 1
            members = [x for x in self.faults if x.array == fault.array and x.key != fault.array]
            # Do not flag a degraded array separately while its failed disks explain it.
            if claim.kind == "raid_degraded" and members:
                if fault.missing <= len(members):
                    member = members[-1]
                    return member.key, claim._replace(
                        kind="raid_failure", fact=member.fact, summary=member.summary
                    )
                fault.missing -= len(members)
        for each in self.faults:
            if (each.key, each.fact) == (fault.key, fault.fact):
                each.summary = fault.summary
                each.missing = fault.missing if fields["have"] else each.missing
                return key, claim
        self.faults = [*self.faults[1 - MAX_STATES :], fault]
        return key, claim

    def recover(self, record: LogRecord, hit: HardRuleMatch, key: str) -> Iterator[Recovered]:
        facts = list(map(hit.fill, hit.rule.ends))
        members = [x for x in self.faults if x.array == key]
        if _REBUILT in record.message and sum(each.missing for each in members) > 1:
            # The line does not say which disk was replaced, so all stay open until the last one is.
            next(each for each in members if each.missing).missing -= 1
            return
        ended = [x for x in self.faults if x in members or (x.key == key and x.fact in facts)]
        self.faults = [each for each in self.faults if each not in ended]
        summary = hit.fill(hit.rule.summary)
        for fault_key in dict.fromkeys(each.key for each in ended):
            text = f"{record.host}: {summary}" if record.host else summary
            yield Recovered(fault_key, record.at, text, facts=[x.fact for x in ended if x.key == fault_key])

    def boot(self, record: LogRecord) -> Iterator[Recovered]:
        """Close the faults that a reboot of the line's host ends. That does not prove that they are fixed."""
        ended = [x for x in self.faults if x.until_boot and x.key.startswith(service_key(record.host, ""))]
        self.faults = [each for each in self.faults if each not in ended]
        for each in ended:
            text = f"{record.host or 'the machine'} has restarted since: {each.summary}"
            yield Recovered(each.key, record.at, text, facts=[each.fact], unproven=True)


def _array_key(record: LogRecord, hit: HardRuleMatch) -> str:
    return service_key(record.host, f"(array {hit.fields['array']})")
