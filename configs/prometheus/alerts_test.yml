# Each test has a job "well", which must stay quiet, and a job "ill", which must fire.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="well",instance="a"}', values: 1x30}
      - {series: 'up{job="ill",instance="a"}', values: 1 1 0x28}
      - {series: 'weir_build_info{job="well",instance="a"}', values: 1x30}
      - {series: 'weir_build_info{job="ill",instance="a"}', values: 1 1 stale}
    alert_rule_test:
      - alertname: WeirDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: ill, instance: a}
            exp_annotations: {summary: "weir on a does not answer. Look at its service and its log."}

  - interval: 1m
    input_series:
      - {series: 'weir_requests_total{verdict="unavailable",job="well",instance="a"}', values: 7x30}
      - {series: 'weir_requests_total{verdict="unavailable",job="ill",instance="a"}', values: 0+5x30}
    alert_rule_test:
      - alertname: WeirCannotDecide
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: ill, instance: a}
            exp_annotations: {summary: "weir on a refuses requests that it cannot check. `weir status` says why."}

  - interval: 1m
    input_series:
      - {series: 'weir_store_healthy{job="well",instance="a"}', values: 0x30}
      - {series: 'weir_store_healthy{job="ill",instance="a"}', values: 0x30}
      - {series: 'weir_fleet_connected{job="well",instance="a"}', values: 0x30}
      - {series: 'weir_fleet_connected{job="ill",instance="a"}', values: 1x30}
    alert_rule_test:
      - alertname: WeirStoreUnhealthy
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: ill, instance: a}
            exp_annotations: {summary: "weir on a cannot write its state. Check its disk."}

  - interval: 1m
    input_series:
      - {series: 'weir_fleet_connected{job="well",instance="a"}', values: 1x30}
      - {series: 'weir_fleet_connected{job="ill",instance="a"}', values: 1 0x29}
    alert_rule_test:
      - alertname: WeirFleetOutage
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: ill, instance: a}
            exp_annotations: {summary: "weir on a has lost the fleet's store, and follows fleet.on_outage."}

  - interval: 1m
    input_series:
      - {series: 'weir_fleet_outages_total{job="well",instance="a"}', values: 0x20 1x10}
      - {series: 'weir_fleet_outages_total{job="ill",instance="a"}', values: 0+1x30}
    alert_rule_test:
      - alertname: WeirFleetFlapping
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: ill, instance: a}
            exp_annotations: {summary: "weir on a keeps losing the fleet's store. Compare its latency with fleet.deadline."}

  - interval: 1m
    input_series:
      - {series: 'weir_fleet_store_warnings{job="well",instance="a"}', values: 0x30}
      - {series: 'weir_fleet_store_warnings{job="ill",instance="a"}', values: 1x30}
    alert_rule_test:
      - alertname: WeirFleetStoreUnsafe
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: ill, instance: a}
            exp_annotations: {summary: "The fleet's store can lose usage. The log of a names the setting."}

  - interval: 1m
    input_series:
      - {series: 'weir_proxy_failures_total{reason="upstream_down",job="well",instance="a"}', values: 0+4x30}
      - {series: 'weir_proxy_failures_total{reason="upstream_down",job="ill",instance="a"}', values: 0+6x30}
      - {series: 'weir_requests_total{verdict="allow",job="well",instance="a"}', values: 0+100x30}
      - {series: 'weir_requests_total{verdict="allow",job="ill",instance="a"}', values: 0+100x30}
    alert_rule_test:
      - alertname: WeirUpstreamFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: ill, instance: a}
            exp_annotations: {summary: "Over 5% of the requests that a admits get no answer from the API."}

  - interval: 1m
    input_series:
      - {series: 'weir_policy_current{job="well",instance="a"}', values: 1x27 0x3}
      - {series: 'weir_policy_current{job="ill",instance="a"}', values: 0x30}
    alert_rule_test:
      - alertname: WeirPolicyNotApplied
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: ill, instance: a}
            exp_annotations: {summary: "The policy file on a is not in force, and may fail a restart. `weir status` gives the fault."}

  - interval: 1m
    input_series:
      - {series: 'weir_decision_seconds_bucket{le="0.016384",job="well",instance="a"}', values: 0+100x30}
      - {series: 'weir_decision_seconds_bucket{le="0.016384",job="ill",instance="a"}', values: 0+90x30}
      - {series: 'weir_decision_seconds_bucket{le="0.065536",job="well",instance="a"}', values: 0+100x30}
      - {series: 'weir_decision_seconds_bucket{le="0.065536",job="ill",instance="a"}', values: 0+100x30}
      - {series: 'weir_decision_seconds_bucket{le="+Inf",job="well",instance="a"}', values: 0+100x30}
      - {series: 'weir_decision_seconds_bucket{le="+Inf",job="ill",instance="a"}', values: 0+100x30}
    alert_rule_test:
      - alertname: WeirSlowDecisions
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: ill, instance: a}
            exp_annotations: {summary: "Over 1% of the decisions on a take more than 20 ms."}

  - interval: 1m
    input_series:
      - {series: 'weir_history_healthy{job="well",instance="a"}', values: 1x30}
      - {series: 'weir_history_healthy{job="ill",instance="a"}', values: 0x30}
    alert_rule_test:
      - alertname: WeirHistoryNotRecorded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: ill, instance: a}
            exp_annotations: {summary: "weir on a cannot record daily usage. Mend it within two days; `weir status` says why."}

  - interval: 1m
    input_series:
      - {series: 'weir_xdp_attached{interface="eth0",mode="native",job="well",instance="a"}', values: 0x30}
      - {series: 'weir_xdp_attached{interface="eth0",mode="native",job="ill",instance="a"}', values: 0x30}
      - {series: 'weir_xdp_attached{interface="eth0",mode="generic",job="well",instance="a"}', values: 1x30}
      - {series: 'weir_xdp_attached{interface="eth0",mode="generic",job="ill",instance="a"}', values: 0x30}
    alert_rule_test:
      - alertname: WeirXDPDetached
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: ill, instance: a, interface: eth0}
            exp_annotations: {summary: "XDP does not guard eth0 on a. `weir status` says why."}

  - interval: 1m
    input_series:
      - {series: 'weir_xdp_table_entries{table="penalties",job="well",instance="a"}', values: 80x30}
      - {series: 'weir_xdp_table_entries{table="penalties",job="ill",instance="a"}', values: 81x30}
      - {series: 'weir_xdp_table_capacity{table="penalties",job="well",instance="a"}', values: 100x30}
      - {series: 'weir_xdp_table_capacity{table="penalties",job="ill",instance="a"}', values: 100x30}
    alert_rule_test:
      - alertname: WeirXDPTableFilling
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: ill, instance: a, table: penalties}
            exp_annotations: {summary: "XDP's table of penalties on a is over 80% full. Raise its size under guard."}

  - interval: 1m
    input_series:
      - {series: 'weir_uncounted_token_requests_total{job="well",instance="a"}', values: 3x30}
      - {series: 'weir_uncounted_token_requests_total{job="ill",instance="a"}', values: 3x30}
      - {series: 'weir_xdp_table_overflows_total{table="addresses",job="well",instance="a"}', values: 9x30}
      - {series: 'weir_xdp_table_overflows_total{table="addresses",job="ill",instance="a"}', values: 0+1x30}
    alert_rule_test:
      - alertname: WeirAddressesUncounted
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: ill, instance: a}
            exp_annotations: {summary: "A table of addresses on a is full, so new offenders pass. Its log says which."}

  - interval: 1m
    input_series:
      - {series: 'weir_xdp_packets_total{action="drop",reason="shed",job="well",instance="a"}', values: 0+500000x30}
      - {series: 'weir_xdp_packets_total{action="drop",reason="shed",job="ill",instance="a"}', values: 0+700000x30}
      - {series: 'weir_xdp_packets_total{action="pass",reason="clear",job="well",instance="a"}', values: 0+900000x30}
      - {series: 'weir_xdp_packets_total{action="pass",reason="clear",job="ill",instance="a"}', values: 0x30}
    alert_rule_test:
      - alertname: WeirFlood
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: ill, instance: a}
            exp_annotations: {summary: "XDP on a drops over 10,000 packets a second. See `weir penalties` and `weir block`."}

  - interval: 1m
    input_series:
      - {series: 'weir_requests_total{verdict="throttle",job="well",instance="a"}', values: 0+30x30}
      - {series: 'weir_requests_total{verdict="throttle",job="ill",instance="a"}', values: 0+300x30}
      - {series: 'weir_requests_total{verdict="allow",job="well",instance="a"}', values: 0+10x30}
      - {series: 'weir_requests_total{verdict="allow",job="ill",instance="a"}', values: 0+600x30}
    alert_rule_test:
      - alertname: WeirManyRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: ill}
            exp_annotations: {summary: "Over a quarter of all requests are refused. `weir status` says by what."}

  - interval: 1m
    input_series:
      - {series: 'weir_quota_filled_counters{limit="daily",share="0.95",job="well",instance="a"}', values: 2x30}
      - {series: 'weir_quota_filled_counters{limit="daily",share="0.95",job="ill",instance="a"}', values: 3x30}
      - {series: 'weir_quota_filled_counters{limit="daily",share="1",job="well",instance="a"}', values: 2x30}
      - {series: 'weir_quota_filled_counters{limit="daily",share="1",job="ill",instance="a"}', values: 2x30}
    alert_rule_test:
      - alertname: WeirQuotaNearlySpent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: info, job: ill, limit: daily}
            exp_annotations: {summary: "Tenants have used 95% of daily. See `weir usage --limit daily --top 20`."}

  - interval: 1m
    input_series:
      - {series: 'weir_quota_filled_counters{limit="daily",share="1",job="well",instance="a"}', values: 0x30}
      - {series: 'weir_quota_filled_counters{limit="daily",share="1",job="ill",instance="a"}', values: 1x30}
    alert_rule_test:
      - alertname: WeirQuotaSpent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: ill, limit: daily}
            exp_annotations: {summary: "Tenants have spent daily. See `weir usage --limit daily --top 20`."}
