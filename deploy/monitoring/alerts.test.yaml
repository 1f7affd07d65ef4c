# promtool test rules alerts.test.yaml. In each test, namespace `a` is in trouble and `b` is not.
rule_files: [alerts.yaml]
tests:
  - name: the workers vanish
    interval: 1m
    input_series:
      - {series: 'trimtab_dead_letters_total{namespace="a", cause="parked"}', values: 0x20 stale}
    alert_rule_test:
      - {eval_time: 25m, alertname: TrimtabNoWorkers}
      - eval_time: 35m
        alertname: TrimtabNoWorkers
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No worker is being scraped., runbook: no-workers}

  - name: every worker loses the store, or only one does
    interval: 1m
    input_series:
      - {series: 'trimtab_dead_letters_total{namespace="a", pod="1"}', values: 0x30}
      - {series: 'trimtab_resources{namespace="a", pod="1", phase="ready"}', values: 9x10 stale}
      - {series: 'trimtab_dead_letters_total{namespace="b", pod="1"}', values: 0x30}
      - {series: 'trimtab_dead_letters_total{namespace="b", pod="2"}', values: 0x30}
      - {series: 'trimtab_resources{namespace="b", pod="2", phase="ready"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 13m, alertname: TrimtabBackendDown}
      - eval_time: 20m
        alertname: TrimtabBackendDown
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a}
            exp_annotations: {summary: No worker can use both the store and the queue., runbook: a-store-outage}

  - name: half of the messages are handed back, or a tenth
    interval: 1m
    input_series:
      - {series: 'trimtab_messages_total{namespace="a", result="acked"}', values: 0+5x30}
      - {series: 'trimtab_messages_total{namespace="a", result="handed_back"}', values: 0+5x30}
      - {series: 'trimtab_messages_total{namespace="b", result="acked"}', values: 0+9x30}
      - {series: 'trimtab_messages_total{namespace="b", result="handed_back"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrimtabDeliveriesFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations: {summary: Workers hand back 50% of their messages., runbook: other-outages}

  - name: changes wait, or only drift checks do
    interval: 1m
    input_series:
      - {series: 'trimtab_queue_lag_seconds_bucket{namespace="a", lane="foreground", le="163.84"}', values: 0+5x30}
      - {series: 'trimtab_queue_lag_seconds_bucket{namespace="a", lane="foreground", le="+Inf"}', values: 0+10x30}
      - {series: 'trimtab_queue_lag_seconds_bucket{namespace="b", lane="background", le="163.84"}', values: 0+5x30}
      - {series: 'trimtab_queue_lag_seconds_bucket{namespace="b", lane="background", le="+Inf"}', values: 0+10x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrimtabQueueSlow
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations:
              summary: A tenth of the wake-ups wait over two minutes for a worker.
              runbook: a-slow-queue

  - name: work is queued and nothing is handled, or something is
    interval: 1m
    input_series:
      - {series: 'trimtab_resources{namespace="a", phase="queued"}', values: 7x30}
      - {series: 'trimtab_resources{namespace="b", phase="queued"}', values: 7x30}
      - {series: 'trimtab_messages_total{namespace="b", result="acked"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: TrimtabNothingStarts
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a}
            exp_annotations:
              summary: 7 resources are queued, and no message is being handled.
              runbook: a-slow-queue

  - name: no run ends, or one does every two hours
    interval: 1m
    input_series:
      - {series: 'trimtab_resources{namespace="a", phase="running"}', values: 2x240}
      - {series: 'trimtab_runs_total{namespace="a"}', values: 4x240}
      - {series: 'trimtab_resources{namespace="b", phase="running"}', values: 2x240}
      - {series: 'trimtab_runs_total{namespace="b"}', values: 4x120 5x120}
    alert_rule_test:
      - {eval_time: 2h, alertname: TrimtabRunStuck}
      - eval_time: 4h
        alertname: TrimtabRunStuck
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations:
              summary: 2 resources are running, and no run has ended for three hours.
              runbook: a-stuck-run

  - name: most runs fail, or a small share, or a small number
    interval: 1m
    input_series:
      - {series: 'trimtab_runs_total{namespace="a", type="aws/rds", result="failed"}', values: 0+1x60}
      - {series: 'trimtab_runs_total{namespace="b", type="aws/rds", result="failed"}', values: 0+1x60}
      - {series: 'trimtab_runs_total{namespace="b", type="aws/rds", result="succeeded"}', values: 0+3x60}
      - {series: 'trimtab_runs_total{namespace="b", type="aws/kms", result="failed"}', values: 0x39 2x20}
    alert_rule_test:
      - eval_time: 60m
        alertname: TrimtabRunsFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, type: aws/rds}
            exp_annotations: {summary: Most runs of aws/rds fail., runbook: failing-runs}

  - name: dead letters add up over workers, and old ones do not count
    interval: 1m
    input_series:
      - {series: 'trimtab_dead_letters_total{namespace="a", pod="1", cause="parked"}', values: 0x30 6x10}
      - {series: 'trimtab_dead_letters_total{namespace="a", pod="2", cause="parked"}', values: 0x30 6x10}
      - {series: 'trimtab_dead_letters_total{namespace="b", pod="1", cause="parked"}', values: 50x30 51x10}
    alert_rule_test:
      - eval_time: 40m
        alertname: TrimtabDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, cause: parked}
            exp_annotations: {summary: Dead letters are piling up (parked)., runbook: a-dead-letter-pile}

  - name: a pile that has stopped growing
    interval: 1m
    input_series:
      - {series: 'trimtab_dead_letters_waiting{namespace="a"}', values: 40x70}
    alert_rule_test:
      - {eval_time: 50m, alertname: TrimtabDeadLettersWaiting, exp_alerts: []}
      - eval_time: 70m
        alertname: TrimtabDeadLettersWaiting
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations: {summary: Dead letters have been waiting for an hour., runbook: a-dead-letter-pile}

  - name: two workers report the same parked resources
    interval: 1m
    input_series:
      - {series: 'trimtab_resources{namespace="a", pod="1", phase="parked"}', values: 3x40}
      - {series: 'trimtab_resources{namespace="a", pod="2", phase="parked"}', values: 3x40}
      - {series: 'trimtab_resources{namespace="b", pod="1", phase="parked"}', values: 3x20 0x20}
    alert_rule_test:
      - eval_time: 40m
        alertname: TrimtabResourcesParked
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations: {summary: 3 resources are parked., runbook: a-dead-letter-pile}

  - name: a pause is forgotten, or a plan is approved
    interval: 5m
    input_series:
      - {series: 'trimtab_resources{namespace="a", phase="paused"}', values: 1x300}
      - {series: 'trimtab_resources{namespace="b", phase="held"}', values: 1x200 0x100}
    alert_rule_test:
      - eval_time: 25h
        alertname: TrimtabWaitingForPeople
        exp_alerts:
          - exp_labels: {severity: info, namespace: a, phase: paused}
            exp_annotations: {summary: Resources have been paused for a day., runbook: held-and-paused-resources}

  - name: rows cannot be read, or could not during an upgrade
    interval: 1m
    input_series:
      - {series: 'trimtab_unreadable_due_rows{namespace="a", pod="1", lane="foreground"}', values: 3x30}
      - {series: 'trimtab_unreadable_due_rows{namespace="a", pod="2", lane="foreground"}', values: 3x30}
      - {series: 'trimtab_unreadable_due_rows{namespace="b", pod="1", lane="foreground"}', values: 3x5 0x25}
    alert_rule_test:
      - eval_time: 20m
        alertname: TrimtabUnreadableRows
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations: {summary: 3 rows are due and cannot be read., runbook: unreadable-rows}

  - name: a stall lasts, or passes
    interval: 1m
    input_series:
      - {series: 'trimtab_troubled_resources{namespace="a", pod="1", trouble="stalled"}', values: 2x40}
      - {series: 'trimtab_troubled_resources{namespace="b", pod="1", trouble="stalled"}', values: 2x10 0x30}
    alert_rule_test:
      - eval_time: 35m
        alertname: TrimtabResourcesTroubled
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, trouble: stalled}
            exp_annotations: {summary: Workers keep failing for 2 resources (stalled)., runbook: a-stuck-run}

  - name: a follower keeps failing, or fails for a moment
    interval: 1m
    input_series:
      - {series: 'trimtab_followers{namespace="a", health="failing"}', values: 0x4 1x20}
      - {series: 'trimtab_followers{namespace="b", health="failing"}', values: 0x9 1 1 0x10}
      - {series: 'trimtab_followers{namespace="b", health="ok"}', values: 1x25}
    alert_rule_test:
      - {eval_time: 8m, alertname: TrimtabNotFollowing}
      - eval_time: 11m
        alertname: TrimtabNotFollowing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, health: failing}
            exp_annotations:
              summary: Merged changes may not be applied, since a follower of a repository is failing.
              runbook: a-branch-is-not-applied
