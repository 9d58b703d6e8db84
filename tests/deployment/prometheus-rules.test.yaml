# Each rule fires for an unhealthy worker, and none fires for the healthy one.
rule_files: [../../configs/prometheus-rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'streamrcf_partitions{job="a",instance="healthy"}', values: 24x60 0x10}
      - {series: 'streamrcf_lag_seconds{job="a",instance="healthy"}', values: 5x60}
      - {series: 'streamrcf_lag_seconds{job="b",instance="unhealthy"}', values: 1200x60}
      - {series: 'streamrcf_lost_records_total{job="a",instance="healthy",topic="t"}', values: 0x60}
      - {series: 'streamrcf_lost_records_total{job="b",instance="unhealthy",topic="t"}', values: _x30 7x90}
      - {series: 'streamrcf_points_scored_total{job="a",instance="healthy"}', values: 0+1000x60}
      - {series: 'streamrcf_points_scored_total{job="b",instance="unhealthy"}', values: 0+1000x60}
      - {series: 'streamrcf_rejected_total{job="a",instance="healthy",cause="late"}', values: 0+1x60}
      - {series: 'streamrcf_rejected_total{job="b",instance="unhealthy",cause="late"}', values: 0+50x60}
      - {series: 'streamrcf_memory_budget_bytes{job="a",instance="healthy"}', values: 1073741824x60}
      - {series: 'streamrcf_memory_needed_bytes{job="a",instance="healthy"}', values: 1000x60}
      - {series: 'streamrcf_memory_budget_bytes{job="b",instance="unhealthy"}', values: 1073741824x60}
      - {series: 'streamrcf_memory_needed_bytes{job="b",instance="unhealthy"}', values: 2147483648x60}
      - {series: 'streamrcf_last_checkpoint_timestamp_seconds{job="a",instance="healthy"}', values: 0+60x60}
      - {series: 'streamrcf_last_checkpoint_timestamp_seconds{job="b",instance="unhealthy"}', values: 60x60}
    promql_expr_test:
      - eval_time: 60m
        expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="StreamrcfFallingBehind",job="b"}', value: 1}
          - {labels: '{alertname="StreamrcfLostRecords",job="b"}', value: 1}
          - {labels: '{alertname="StreamrcfRejecting",job="b"}', value: 1}
          - {labels: '{alertname="StreamrcfNeedsMemory",job="b"}', value: 1}
          - {labels: '{alertname="StreamrcfNoCheckpoint",job="b"}', value: 1}
      - eval_time: 110m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="StreamrcfDown"}', value: 1}
