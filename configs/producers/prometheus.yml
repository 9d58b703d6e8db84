# Prometheus: remote write to prometheus-kafka-adapter, which is set up in prometheus-kafka-adapter.env.
# The other side is ../prometheus-adapter.toml.

global:
  scrape_interval: 15s

scrape_configs:
  - job_name: prometheus
    static_configs:
      - targets: [localhost:9090]

remote_write:
  - url: http://localhost:8080/receive
