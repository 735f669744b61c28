# Each rule fires for the subscription `bad`, and for no other.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'flowx_watermark_timestamp_seconds{subscription="bad"}', values: 100x30 }
      - { series: 'flowx_watermark_timestamp_seconds{subscription="good"}', values: 100+60x30 }
      - { series: 'flowx_watermark_timestamp_seconds{subscription="empty"}', values: 100x30 }
      - { series: 'flowx_watermark_timestamp_seconds{subscription="paused"}', values: 100x30 }
      - { series: 'flowx_windows{subscription="bad",state="open"}', values: 1x30 }
      - { series: 'flowx_windows{subscription="good",state="open"}', values: 1x30 }
      - { series: 'flowx_windows{subscription="empty",state="open"}', values: 0x30 }
      - { series: 'flowx_windows{subscription="paused",state="open"}', values: 1x30 }
      - { series: 'flowx_windows{subscription="bad",state="parked",instance="a"}', values: 2x30 }
      - { series: 'flowx_windows{subscription="bad",state="parked",instance="b"}', values: 2x30 }
      - { series: 'flowx_windows{subscription="good",state="parked"}', values: 0x30 }
      - { series: 'flowx_subscription_state{subscription="paused",state="paused"}', values: 1x30 }
      - { series: 'flowx_subscription_state{subscription="bad",state="stopped"}', values: 1x30 }
      - { series: 'flowx_subscription_state{subscription="good",state="stopped"}', values: 0x30 }
      - { series: 'flowx_lag_entries{subscription="bad"}', values: 0+500x30 }
      - { series: 'flowx_lag_seconds{subscription="bad"}', values: 0+30x30 }
      - { series: 'flowx_lag_entries{subscription="good"}', values: 900000-9000x30 }
      - { series: 'flowx_lag_seconds{subscription="good"}', values: 900-9x30 }
      - { series: 'flowx_trim_margin_ratio{subscription="bad"}', values: 0.05x30 }
      - { series: 'flowx_trim_margin_ratio{subscription="good"}', values: 1x30 }
    promql_expr_test:
      - expr: count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="FlowXWatermarkStalled",subscription="bad"}', value: 1 }
          - { labels: '{alertname="FlowXLagGrowing",subscription="bad"}', value: 1 }
          - { labels: '{alertname="FlowXNearLoss",subscription="bad"}', value: 1 }
          - { labels: '{alertname="FlowXInstancesParked",subscription="bad"}', value: 1 }
          - { labels: '{alertname="FlowXSubscriptionDown",subscription="bad"}', value: 1 }
