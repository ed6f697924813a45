"""The keyword prefilter that lets most lines skip the built-in rules."""

_KEYWORDS = (
    "ill|xit|ail|rror|tart|Stop|Finished|ceeded|Deactivated|egfault|trap|dumped|terminated|container|"
    "shim|FATAL state|RUNNING|nfs: |respawn|SIG|signal loop| CMD |protection|anic|BUG|Oops|nable to|"
    "LOCKUP|INFO: |file-max|table |memory|MEMORY|EDAC|Hang|WATCHDOG|PCIe link|Adapter rem|NIC Link|"
    "emperature|voltage|UPS|atter|Power is|NVRM|GPU|amdgpu|wedged|] Init|nvme|Emask|offline|Device: |"
    "md/|md device|recovery|class=|thin: |-fs (|XFS|BTRFS|ead-only|space left|is full|Fatal: |CRITICAL |"
    "ERROR: |PANIC|Linux version|Link is Down|active interface|Got err|Mains ret|\xa0|\u2007|\u202f"
)
RULE_KEYWORDS = tuple(_KEYWORDS.split("|"))
"""Nothing in `hard_rules`, `service_events` or `container_restarts` matches a message with none of these.

No keyword may contain a digit, because they are searched for after digits are masked.
"""
