# Each alert's `runbook` is a section of docs/guides/runbook.md. Installations are told apart by `namespace`.
groups:
  - name: trimtab
    rules:
      # Every worker serves this series from its start.
      - alert: TrimtabNoWorkers
        expr: absent(trimtab_dead_letters_total)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No worker is being scraped.
          runbook: no-workers

      # A worker leaves out the records' series while it is not ready.
      - alert: TrimtabBackendDown
        expr: count by (namespace) (trimtab_dead_letters_total) unless count by (namespace) (trimtab_resources)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker can use both the store and the queue.
          runbook: a-store-outage

      - alert: TrimtabDeliveriesFailing
        expr: |
          sum by (namespace) (rate(trimtab_messages_total{result="handed_back"}[10m]))
            / sum by (namespace) (rate(trimtab_messages_total[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers hand back {{ $value | humanizePercentage }} of their messages.
          runbook: other-outages

      - alert: TrimtabQueueSlow
        expr: |
          histogram_quantile(0.9,
            sum by (namespace, le) (rate(trimtab_queue_lag_seconds_bucket{lane="foreground"}[10m]))) > 120
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the wake-ups wait over two minutes for a worker.
          runbook: a-slow-queue

      - alert: TrimtabNothingStarts
        expr: |
          max by (namespace) (trimtab_resources{phase="queued"}) > 0
            unless sum by (namespace) (rate(trimtab_messages_total{result="acked"}[15m])) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} resources are queued, and no message is being handled."
          runbook: a-slow-queue

      - alert: TrimtabRunStuck
        expr: |
          max by (namespace) (trimtab_resources{phase="running"}) > 0
            unless sum by (namespace) (rate(trimtab_runs_total[15m])) > 0
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} resources are running, and no run has ended for three hours."
          runbook: a-stuck-run

      - alert: TrimtabRunsFailing
        expr: |
          sum by (namespace, type) (increase(trimtab_runs_total{result="failed"}[30m])) >= 5
            and sum by (namespace, type) (increase(trimtab_runs_total{result="failed"}[30m]))
              / sum by (namespace, type) (increase(trimtab_runs_total[30m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most runs of {{ $labels.type }} fail.
          runbook: failing-runs

      - alert: TrimtabDeadLetters
        expr: sum by (namespace, cause) (increase(trimtab_dead_letters_total[30m])) >= 10
        labels: {severity: warning}
        annotations:
          summary: Dead letters are piling up ({{ $labels.cause }}).
          runbook: a-dead-letter-pile

      - alert: TrimtabDeadLettersWaiting
        expr: max by (namespace) (trimtab_dead_letters_waiting) >= 10
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Dead letters have been waiting for an hour.
          runbook: a-dead-letter-pile

      - alert: TrimtabResourcesParked
        expr: max by (namespace) (trimtab_resources{phase="parked"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} resources are parked."
          runbook: a-dead-letter-pile

      - alert: TrimtabResourcesTroubled
        expr: max by (namespace, trouble) (trimtab_troubled_resources) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Workers keep failing for {{ $value }} resources ({{ $labels.trouble }})."
          runbook: a-stuck-run

      - alert: TrimtabUnreadableRows
        expr: sum by (namespace) (max by (namespace, lane) (trimtab_unreadable_due_rows)) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} rows are due and cannot be read."
          runbook: unreadable-rows

      - alert: TrimtabWaitingForPeople
        expr: max by (namespace, phase) (trimtab_resources{phase=~"held|paused"}) > 0
        for: 24h
        labels: {severity: info}
        annotations:
          summary: Resources have been {{ $labels.phase }} for a day.
          runbook: held-and-paused-resources

      - alert: TrimtabNotFollowing
        expr: max by (namespace, health) (trimtab_followers{health!="ok"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Merged changes may not be applied, since a follower of a repository is {{ $labels.health }}.
          runbook: a-branch-is-not-applied
