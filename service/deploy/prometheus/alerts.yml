groups:
  - name: dropneck
    rules:
      - alert: DropneckDown
        expr: up{job="dropneck"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics: it is down, or wants its API key."

      - alert: DropneckFailing
        expr: |
          sum(rate(dropneck_requests_total{status=~"5.."}[5m]))
            / sum(rate(dropneck_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of requests fail. If their status is 503, add replicas."

      - alert: DropneckSlow
        expr: |
          histogram_quantile(0.99, sum by (model, le) (
            rate(dropneck_request_duration_seconds_bucket{model!=""}[5m])
          )) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the requests to {{ $labels.model }} take more than 250 ms."

      # The second half catches a new model's first failure, where the series starts above zero.
      - alert: DropneckModelRefused
        expr: |
          sum by (model) (
            increase(dropneck_model_loads_total{result="failed"}[15m]) > 0
            or (dropneck_model_loads_total{result="failed"} > 0
                unless dropneck_model_loads_total{result="failed"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} did not load. The server's log has the cause."

      # Gaps are left out, since a table may have had as many in training.
      - alert: DropneckInputsDrift
        expr: |
          sum by (model) (rate(dropneck_drift_cells_total{kind!="gap"}[30m]))
            / sum by (model) (rate(dropneck_input_cells_total[30m])) > 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the values sent to {{ $labels.model }} are unlike any in its training data."

      # Requests made of codes have no values to check, but their predictions show a change too.
      - alert: DropneckConfidenceFalls
        expr: |
          sum by (model, target) (rate(dropneck_confidence_total[30m]))
            / sum by (model, target) (rate(dropneck_predictions_total[30m]))
          < sum by (model, target) (rate(dropneck_confidence_total[1d]))
            / sum by (model, target) (rate(dropneck_predictions_total[1d])) - 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The mean confidence of {{ $labels.model }} is over 0.1 below that of the last day."
