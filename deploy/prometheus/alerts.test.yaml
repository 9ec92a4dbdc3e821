# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy proxy raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="cardgate"}', values: 1x30}
      - {series: cardgate_audit_writable, values: 1x30}
      - {series: cardgate_policy_rejected, values: 0x30}
      - {series: cardgate_workers, values: 2x18 1 2x10}
      - {series: cardgate_workers_expected, values: 2x30}
      - {series: cardgate_workers_lost_total, values: 0x18 1x11}
      - {series: 'cardgate_findings_total{finding="signature.missing"}', values: 0+50x30}
      - {series: 'cardgate_findings_total{finding="text.hidden"}', values: 3x30}
      - {series: 'cardgate_calls_total{job="cardgate",verdict="allow"}', values: 0+100x30}
      - {series: 'cardgate_calls_total{job="cardgate",verdict="block"}', values: 0+10x30}
      - {series: 'cardgate_calls_total{job="quiet",verdict="block"}', values: 0+1x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="cardgate"}', values: 1x10 0x20}
      - {series: cardgate_audit_writable, values: 1x10 0x20}
      - {series: cardgate_policy_rejected, values: 0x10 1x20}
      - {series: cardgate_workers, values: 2x10 1x20}
      - {series: cardgate_workers_expected, values: 2x30}
      - {series: 'cardgate_findings_total{finding="internal.error"}', values: 0x18 1x11}
      - {series: 'cardgate_findings_total{finding="text.hidden"}', values: 0x18 1x11}
      - {series: 'cardgate_calls_total{job="cardgate",verdict="allow"}', values: 0+100x30}
      - {series: 'cardgate_calls_total{job="cardgate",verdict="block"}', values: 0+50x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CardgateDown"}', value: 1}
          - {labels: '{alertname="CardgateAuditUnwritable"}', value: 1}
          - {labels: '{alertname="CardgateInternalErrors"}', value: 1}
          - {labels: '{alertname="CardgateWorkersFailing"}', value: 1}
          - {labels: '{alertname="CardgatePolicyRejected"}', value: 1}
          - {labels: '{alertname="CardgateCardTampered"}', value: 1}
          - {labels: '{alertname="CardgateManyCallsBlocked"}', value: 1}
    alert_rule_test:
      - alertname: CardgateCardTampered
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, finding: text.hidden}
            exp_annotations: {summary: A card has text.hidden. The status page names the agent.}

  - name: a crash loop and a vanished target are noticed
    interval: 1m
    input_series:
      - {series: cardgate_workers_lost_total, values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CardgateDown"}', value: 1}
          - {labels: '{alertname="CardgateWorkersFailing"}', value: 1}
