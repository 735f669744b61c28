# Prometheus alert rules for FlowX; see ../monitoring.md. Every node reports the whole subscription,
# so each rule aggregates over nodes. Check a change with `promtool test rules alerts.test.yml`.
groups:
  - name: flowx
    rules:
      - alert: FlowXWatermarkStalled
        expr: |
          max by (job, subscription) (changes(flowx_watermark_timestamp_seconds[10m])) == 0
          and on (job, subscription)
            (flowx_windows{state=~"open|waiting|running|pending"} > 0 or flowx_lag_entries > 0)
          unless on (job, subscription) flowx_subscription_state{state=~"paused|completed"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The watermark of {{ $labels.subscription }} has not moved for 15 minutes"
          description: "`flowx status` says what it is waiting for."

      - alert: FlowXLagGrowing
        expr: |
          max by (job, subscription) (flowx_lag_entries - flowx_lag_entries offset 5m) > 0
          and on (job, subscription) (flowx_lag_seconds > 60 or flowx_lag_entries > 100000)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscription }} is falling behind its stream"
          description: "`flowx status` says whether steps, the side output or reading hold it up."

      - alert: FlowXNearLoss
        expr: min by (job, subscription) (flowx_trim_margin_ratio) < 0.1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Trimming is about to pass the checkpoint of {{ $labels.subscription }}"
          description: "Let the stream keep more entries, or trim it with `flowx trim` only."

      - alert: FlowXInstancesParked
        expr: max by (job, subscription) (flowx_windows{state="parked"}) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscription }} has {{ $value }} parked instances"
          description: "`flowx instances --state parked` gives the causes, and `flowx redrive` runs them again."

      - alert: FlowXSubscriptionDown
        expr: max by (job, subscription) (flowx_subscription_state{state=~"stopped|unserved"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subscription }} has stopped, or no node serves it"
          description: "`flowx status` gives the cause and the way on."
