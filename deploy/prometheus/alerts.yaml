# Alert rules for the metrics on cardgate's --admin port. They assume a scrape job named cardgate.
groups:
  - name: cardgate
    rules:
      - alert: CardgateDown
        expr: up{job="cardgate"} == 0 or absent(up{job="cardgate"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: cardgate cannot be scraped, and the agents behind it may have no way out.

      - alert: CardgateAuditUnwritable
        expr: cardgate_audit_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The audit log cannot be written, so A2A calls are refused. Check the disk.

      - alert: CardgateInternalErrors
        expr: increase(cardgate_findings_total{finding="internal.error"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The gate failed and refused traffic. Its console names the cause.

      - alert: CardgateWorkersFailing
        expr: cardgate_workers < cardgate_workers_expected or increase(cardgate_workers_lost_total[15m]) > 2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A worker is stuck or keeps dying. Check the console and the memory limit.

      - alert: CardgatePolicyRejected
        expr: cardgate_policy_rejected == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The new policy is not in force, and a restart would fail. Run cardgate policy check.

      - alert: CardgateCardTampered
        expr: >-
          increase(cardgate_findings_total{finding=~"signature.invalid|signature.untrusted|card.downgraded|card.pin_mismatch|text.hidden"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A card has {{ $labels.finding }}. The status page names the agent."

      - alert: CardgateManyCallsBlocked
        # The second condition keeps a few calls on a quiet proxy from counting as a fifth.
        expr: >-
          sum by (job) (rate(cardgate_calls_total{verdict="block"}[10m]))
            / sum by (job) (rate(cardgate_calls_total[10m])) > 0.2
          and sum by (job) (increase(cardgate_calls_total{verdict="block"}[10m])) > 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of A2A calls are refused. Run cardgate audit show --verdict block.
