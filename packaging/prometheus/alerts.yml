# Example alerts for ca2ad. Copy the file, and fit the thresholds to your traffic. monitoring.md lists the metrics.
groups:
  - name: ca2ad
    rules:
      - alert: Ca2adDown
        expr: up{job="ca2ad"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No metrics: see systemctl status ca2ad ca2ad-metrics"

      - alert: Ca2adPeerLogForked
        # The time is read back from the ledger, so a restart does not hide it.
        expr: time() - ca2ad_fork_timestamp_seconds < 86400
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.agent }} saw a {{ $labels.fault }} of {{ $labels.peer }}'s log: audit both ledgers"

      - alert: Ca2adCutOff
        expr: ca2ad_cut_off == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Calls are refused for want of a heartbeat: check ca2ad-sync, the brokers and ca2ad-heartbeat"

      - alert: Ca2adLedgerFailing
        expr: ca2ad_ledger_healthy == 0
        labels: {severity: critical}
        annotations:
          summary: "The ledger cannot be written, or is damaged: ca2actl status has the cause"

      - alert: Ca2adLedgerStuck
        expr: ca2ad_ledger_queued_bytes > 0 and increase(ca2ad_ledger_sync_duration_seconds_count[2m]) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Entries wait, and the disk completes no sync"

      - alert: Ca2adDiskFilling
        expr: ca2ad_ledger_free_bytes < 2^30 or predict_linear(ca2ad_ledger_free_bytes[6h], 86400) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The ledger's disk has under 1 GiB, or will be full in a day: run ca2actl ledger archive"

      - alert: Ca2adSlowSyncs
        expr: histogram_quantile(0.99, rate(ca2ad_ledger_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One sync in a hundred takes over 250 ms, and calls wait for it"

      - alert: Ca2adOverloaded
        expr: rate(ca2ad_limit_refusals_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The limit {{ $labels.limit }} refuses requests{{ with $labels.agent }} for {{ . }}{{ end }}"

      - alert: Ca2adGatewayFull
        # A source that is over its own share harms nobody else, so those are left out.
        expr: rate(ca2a_gateway_limit_refusals_total{of="all"}[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The gateway's limit {{ $labels.limit }} refuses every source"

      - alert: Ca2adRefusingProvenCallers
        # Anyone can send an unproven request, so those are left out.
        expr: rate(ca2ad_decisions_total{outcome="refused"}[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} refuses calls with {{ $labels.code }}: see ca2actl ledger list --kind refusal"

      - alert: Ca2adOutcomesUnknown
        expr: rate(ca2ad_calls_total{outcome="unknown"}[5m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls by {{ $labels.agent }} get no valid answer, and its peers may have acted"

      - alert: Ca2adReportsFailing
        expr: ca2ad_reports_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The guest makes no attestation reports: run ca2actl doctor"

      - alert: Ca2adCollateralExpiring
        expr: ca2ad_collateral_expiry_timestamp_seconds - ca2ad_clock_timestamp_seconds < 2 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Collateral expires within two days: see journalctl -u ca2ad-collateral"

      - alert: Ca2adChainExpiring
        expr: >-
          ca2ad_chain_expiry_timestamp_seconds - ignoring(agent) group_left ca2ad_clock_timestamp_seconds < 3 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A chain of {{ $labels.agent }} expires within three days: install the next, and uninstall this one"

      - alert: Ca2adClockWrong
        expr: abs(ca2ad_clock_timestamp_seconds - timestamp(ca2ad_clock_timestamp_seconds)) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The time by which expiry is judged is over a minute from Prometheus's: run ca2actl doctor"

      - alert: Ca2adWarnings
        expr: ca2ad_warnings > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "ca2actl status shows warnings"
