# Alerts for weir. docs/metrics.md describes the series; `promtool test rules alerts_test.yml` tests the rules.
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up == 0 and on (job, instance) last_over_time(weir_build_info[7d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "weir on {{ $labels.instance }} does not answer. Look at its service and its log."

      - alert: WeirCannotDecide
        expr: sum by (job, instance) (rate(weir_requests_total{verdict="unavailable"}[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "weir on {{ $labels.instance }} refuses requests that it cannot check. `weir status` says why."

      - alert: WeirStoreUnhealthy
        expr: weir_store_healthy == 0 unless on (job, instance) weir_fleet_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "weir on {{ $labels.instance }} cannot write its state. Check its disk."

      - alert: WeirFleetOutage
        expr: weir_fleet_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "weir on {{ $labels.instance }} has lost the fleet's store, and follows fleet.on_outage."

      - alert: WeirFleetFlapping
        expr: increase(weir_fleet_outages_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "weir on {{ $labels.instance }} keeps losing the fleet's store. Compare its latency with fleet.deadline."

      - alert: WeirFleetStoreUnsafe
        expr: weir_fleet_store_warnings > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The fleet's store can lose usage. The log of {{ $labels.instance }} names the setting."

      - alert: WeirUpstreamFailing
        expr: |
          sum by (job, instance) (rate(weir_proxy_failures_total{reason=~"upstream_.*"}[5m]))
          / sum by (job, instance) (rate(weir_requests_total{verdict="allow"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the requests that {{ $labels.instance }} admits get no answer from the API."

      - alert: WeirPolicyNotApplied
        expr: weir_policy_current == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The policy file on {{ $labels.instance }} is not in force, and may fail a restart. `weir status` gives the fault."

      - alert: WeirSlowDecisions
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(weir_decision_seconds_bucket[5m]))) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the decisions on {{ $labels.instance }} take more than 20 ms."

      - alert: WeirHistoryNotRecorded
        expr: weir_history_healthy == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "weir on {{ $labels.instance }} cannot record daily usage. Mend it within two days; `weir status` says why."

      - alert: WeirXDPDetached
        expr: sum by (job, instance, interface) (weir_xdp_attached) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "XDP does not guard {{ $labels.interface }} on {{ $labels.instance }}. `weir status` says why."

      - alert: WeirXDPTableFilling
        expr: weir_xdp_table_entries / weir_xdp_table_capacity > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "XDP's table of {{ $labels.table }} on {{ $labels.instance }} is over 80% full. Raise its size under guard."

      - alert: WeirAddressesUncounted
        expr: |
          increase(weir_uncounted_token_requests_total[10m]) > 0
          or increase(weir_fleet_uncounted_token_requests_total[10m]) > 0
          or sum without (table) (increase(weir_xdp_table_overflows_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A table of addresses on {{ $labels.instance }} is full, so new offenders pass. Its log says which."

      - alert: WeirFlood
        expr: sum by (job, instance) (rate(weir_xdp_packets_total{action="drop"}[5m])) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "XDP on {{ $labels.instance }} drops over 10,000 packets a second. See `weir penalties` and `weir block`."

      - alert: WeirManyRefused
        expr: |
          sum by (job) (rate(weir_requests_total{verdict!="allow"}[5m])) > 1
          and sum by (job) (rate(weir_requests_total{verdict!="allow"}[5m])) / sum by (job) (rate(weir_requests_total[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of all requests are refused. `weir status` says by what."

      - alert: WeirQuotaNearlySpent
        expr: max by (job, limit) (weir_quota_filled_counters{share="0.95"} - ignoring (share) weir_quota_filled_counters{share="1"}) > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Tenants have used 95% of {{ $labels.limit }}. See `weir usage --limit {{ $labels.limit }} --top 20`."

      - alert: WeirQuotaSpent
        expr: max by (job, limit) (weir_quota_filled_counters{share="1"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Tenants have spent {{ $labels.limit }}. See `weir usage --limit {{ $labels.limit }} --top 20`."
