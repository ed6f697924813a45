# Example alert rules for a Prometheus job named `colony`.
groups:
  - name: colony
    rules:
      - alert: ColonyDown
        expr: up{job="colony"} == 0 or absent(up{job="colony"})
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A colony cannot be scraped: {{ $labels.instance }}"}

      # It takes a cell that ticks, such as a pulse, for an idle colony to stay below this.
      - alert: ColonyDoesNoWork
        expr: time() - colony_last_turn_timestamp_seconds > 1200
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} answers, but has completed no turn for 20 minutes"}

      - alert: ColonyCellIsStuck
        expr: colony_cell_stuck > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.cell }} is held up by one message; see `colony stuck`"}

      - alert: ColonyMailWaits
        expr: min_over_time(colony_mailbox_depth[20m]) > 0 and increase(colony_turns_total[20m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.cell }} has mail and completes no turn"}

      - alert: ColonyCellKeepsFailing
        expr: increase(colony_restarts_total[15m]) > 10
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.cell }} keeps failing; see `colony dead-letters`"}

      - alert: ColonyDeadLetters
        expr: increase(colony_dead_letters_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "Messages were not handled: {{ $labels.code }}"}

      - alert: ColonyMutationsRefused
        expr: increase(colony_mutations_total{code!="committed"}[1h]) > 5
        labels: {severity: warning}
        annotations: {summary: "The door keeps refusing with {{ $labels.code }}"}

      - alert: ColonyKvSlotIsFull
        expr: colony_kv_slot_tokens / ignoring(slot) group_left colony_kv_slot_capacity_tokens > 0.95
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "A slot of {{ $labels.model }} is full; raise tokens_per_lane"}

      - alert: ColonyCouncilDecidesNothing
        expr: >
          increase(colony_council_exits_total{exit="inconclusive"}[6h]) > 5 unless ignoring(exit)
          sum without(exit) (increase(colony_council_exits_total{exit!="inconclusive"}[6h])) > 0
        labels: {severity: warning}
        annotations: {summary: "Every sitting on {{ $labels.instance }} is inconclusive"}

      - alert: ColonySourceIsBlind
        expr: colony_sources{state="blind"} > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The watch on {{ $labels.instance }} cannot read a source"}

      - alert: ColonyAlertsDoNotGetOut
        expr: colony_outbox_messages{status="waiting"} > 0
        for: 30m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot deliver its alerts"}

      - alert: ColonySiblingIsNotAlive
        expr: colony_sibling{standing!="alive"} == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.node }} is {{ $labels.standing }}"}

      - alert: ColonyPeerIsCutOff
        expr: colony_peer_up == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot send to {{ $labels.peer }}"}
