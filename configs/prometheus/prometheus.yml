# Replace the target with your agents' --admin addresses. Metrics need no credential, and name no tenant or address.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: weir
    static_configs:
      - targets: ["192.0.2.10:9090"]
