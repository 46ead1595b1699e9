# For `promtool test rules`. Each alert fires for a sick node, and none for a well one. Time starts at 0.
rule_files: [../../packaging/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a busy node that restarts after half an hour, and that strangers pester
    interval: 1m
    input_series:
      - {series: 'up{job="ca2ad"}', values: 1x30 0 1x60}
      - {series: 'up{job="another"}', values: 0x90}
      - {series: ca2ad_clock_timestamp_seconds, values: 0+60x90}
      - {series: 'ca2ad_fork_timestamp_seconds{agent="a",peer="p",fault="fork"}', values: -90000x90}
      - {series: ca2ad_ledger_healthy, values: 1x90}
      - {series: ca2ad_ledger_queued_bytes, values: 4096x90}
      - {series: ca2ad_ledger_free_bytes, values: 50000000000-1000000x90}
      - {series: ca2ad_ledger_sync_duration_seconds_count, values: 0+600x30 0+600x60}
      - {series: 'ca2ad_ledger_sync_duration_seconds_bucket{le="0.1"}', values: 0+597x30 0+597x60}
      - {series: 'ca2ad_ledger_sync_duration_seconds_bucket{le="1.0"}', values: 0+600x30 0+600x60}
      - {series: 'ca2ad_ledger_sync_duration_seconds_bucket{le="+Inf"}', values: 0+600x30 0+600x60}
      - {series: 'ca2ad_limit_refusals_total{agent="a",limit="handles"}', values: 0+1x90}
      - {series: 'ca2ad_limit_refusals_total{limit="connections"}', values: 3x90}
      - {series: 'ca2a_gateway_limit_refusals_total{limit="requests",of="source"}', values: 0+600x90}
      - {series: 'ca2ad_decisions_total{agent="a",outcome="unproven",code="c"}', values: 0+600x90}
      - {series: 'ca2ad_decisions_total{agent="a",outcome="refused",code="c"}', values: 0+1x90}
      - {series: 'ca2ad_calls_total{agent="a",outcome="accepted"}', values: 0+600x90}
      - {series: 'ca2ad_calls_total{agent="a",outcome="unknown"}', values: 1x90}
      - {series: ca2ad_reports_healthy, values: 1x20 0 0 1x70}
      - {series: ca2ad_collateral_expiry_timestamp_seconds, values: 180000x90}
      - {series: 'ca2ad_chain_expiry_timestamp_seconds{agent="a"}', values: 270000x90}
      - {series: ca2ad_warnings, values: 1x10 0x80}
      - {series: ca2ad_cut_off, values: 1 0x90}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: []}

  - name: a node with every fault
    interval: 1m
    input_series:
      - {series: 'up{job="ca2ad"}', values: 0x70}
      - {series: ca2ad_clock_timestamp_seconds, values: 3600+60x70}
      - {series: 'ca2ad_fork_timestamp_seconds{agent="a",peer="p",fault="rollback"}', values: 60x70}
      - {series: ca2ad_ledger_healthy, values: 0x70}
      - {series: 'ca2ad_ledger_queued_bytes{instance="stuck"}', values: 4096x70}
      - {series: 'ca2ad_ledger_sync_duration_seconds_count{instance="stuck"}', values: 9x70}
      - {series: 'ca2ad_ledger_free_bytes{instance="low"}', values: 1000000000x70}
      - {series: 'ca2ad_ledger_free_bytes{instance="falling"}', values: 50000000000-100000000x70}
      - {series: 'ca2ad_ledger_sync_duration_seconds_bucket{le="0.25"}', values: 0+580x70}
      - {series: 'ca2ad_ledger_sync_duration_seconds_bucket{le="1.0"}', values: 0+600x70}
      - {series: 'ca2ad_ledger_sync_duration_seconds_bucket{le="+Inf"}', values: 0+600x70}
      - {series: 'ca2ad_limit_refusals_total{agent="a",limit="handles"}', values: 0+60x70}
      - {series: 'ca2ad_limit_refusals_total{limit="connections"}', values: 0+60x70}
      - {series: 'ca2a_gateway_limit_refusals_total{limit="requests",of="all"}', values: 0+60x70}
      - {series: 'ca2ad_decisions_total{agent="a",outcome="refused",code="c"}', values: 0+60x70}
      - {series: 'ca2ad_calls_total{agent="a",outcome="unknown"}', values: 0+1x70}
      - {series: ca2ad_reports_healthy, values: 0x70}
      - {series: ca2ad_collateral_expiry_timestamp_seconds, values: 170000x70}
      - {series: 'ca2ad_chain_expiry_timestamp_seconds{agent="a"}', values: 250000x70}
      - {series: 'ca2ad_chain_expiry_timestamp_seconds{agent="expired"}', values: 1x70}
      - {series: ca2ad_warnings, values: 2x70}
      - {series: ca2ad_cut_off, values: 1x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="Ca2adDown"}', value: 1}
          - {labels: '{alertname="Ca2adPeerLogForked"}', value: 1}
          - {labels: '{alertname="Ca2adCutOff"}', value: 1}
          - {labels: '{alertname="Ca2adLedgerFailing"}', value: 1}
          - {labels: '{alertname="Ca2adLedgerStuck"}', value: 1}
          - {labels: '{alertname="Ca2adDiskFilling"}', value: 2}
          - {labels: '{alertname="Ca2adSlowSyncs"}', value: 1}
          - {labels: '{alertname="Ca2adGatewayFull"}', value: 1}
          - {labels: '{alertname="Ca2adOverloaded"}', value: 2}
          - {labels: '{alertname="Ca2adRefusingProvenCallers"}', value: 1}
          - {labels: '{alertname="Ca2adOutcomesUnknown"}', value: 1}
          - {labels: '{alertname="Ca2adReportsFailing"}', value: 1}
          - {labels: '{alertname="Ca2adCollateralExpiring"}', value: 1}
          - {labels: '{alertname="Ca2adChainExpiring"}', value: 2}
          - {labels: '{alertname="Ca2adClockWrong"}', value: 1}
          - {labels: '{alertname="Ca2adWarnings"}', value: 1}
    alert_rule_test:
      - alertname: Ca2adPeerLogForked
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, agent: a, peer: p, fault: rollback}
            exp_annotations: {summary: "a saw a rollback of p's log: audit both ledgers"}
      - alertname: Ca2adOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, agent: a, limit: handles}
            exp_annotations: {summary: "The limit handles refuses requests for a"}
          - exp_labels: {severity: warning, limit: connections}
            exp_annotations: {summary: "The limit connections refuses requests"}
