# For `promtool test rules`. Each case has one series that should raise the alert, and one that should not.
rule_files: [../../service/deploy/prometheus/alerts.yml]
tests:
  - name: a server that is down
    interval: 1m
    input_series:
      - {series: 'up{job="dropneck",instance="a"}', values: 0x5}
      - {series: 'up{job="dropneck",instance="b"}', values: 1x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="DropneckDown",instance="a"}', value: 1}]

  - name: the server's failures, and not its clients'
    interval: 1m
    input_series:
      - {series: 'dropneck_requests_total{status="200"}', values: 0+100x40}
      - {series: 'dropneck_requests_total{status="422"}', values: 0+100x40}
      - {series: 'dropneck_requests_total{status="503"}', values: 0x20 0+10x19}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 19m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{alertname="DropneckFailing"}', value: 1}]

  - name: a slow model
    interval: 1m
    input_series:
      - {series: 'dropneck_request_duration_seconds_bucket{model="slow",le="0.25"}', values: 0+90x20}
      - {series: 'dropneck_request_duration_seconds_bucket{model="slow",le="1"}', values: 0+100x20}
      - {series: 'dropneck_request_duration_seconds_bucket{model="slow",le="+Inf"}', values: 0+100x20}
      - {series: 'dropneck_request_duration_seconds_bucket{model="quick",le="0.25"}', values: 0+100x20}
      - {series: 'dropneck_request_duration_seconds_bucket{model="quick",le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="DropneckSlow",model="slow"}', value: 1}]

  - name: models that were refused lately
    interval: 1m
    input_series:
      - {series: 'dropneck_model_loads_total{model="replaced",result="failed"}', values: 0x25 1x5}
      - {series: 'dropneck_model_loads_total{model="new",result="failed"}', values: _x25 1x5}
      - {series: 'dropneck_model_loads_total{model="long-ago",result="failed"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 29m
        exp_samples:
          - {labels: '{alertname="DropneckModelRefused",model="new"}', value: 1}
          - {labels: '{alertname="DropneckModelRefused",model="replaced"}', value: 1}

  - name: values outside the training range or in unfamiliar rows, and not gaps
    interval: 1m
    input_series:
      - {series: 'dropneck_input_cells_total{model="drifting"}', values: 0+100x40}
      - {series: 'dropneck_drift_cells_total{model="drifting",kind="outside"}', values: 0+10x40}
      - {series: 'dropneck_input_cells_total{model="swapped"}', values: 0+100x40}
      - {series: 'dropneck_drift_cells_total{model="swapped",kind="unfamiliar"}', values: 0+95x40}
      - {series: 'dropneck_input_cells_total{model="sparse"}', values: 0+100x40}
      - {series: 'dropneck_drift_cells_total{model="sparse",kind="gap"}', values: 0+50x40}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="DropneckInputsDrift",model="drifting"}', value: 1}
          - {labels: '{alertname="DropneckInputsDrift",model="swapped"}', value: 1}

  - name: a new version that is less confident than the one that it replaced
    interval: 5m
    input_series:
      - {series: 'dropneck_predictions_total{model="m",model_id="old",target="y"}', values: 0+100x280}
      - {series: 'dropneck_confidence_total{model="m",model_id="old",target="y"}', values: 0+90x280}
      - {series: 'dropneck_predictions_total{model="m",model_id="new",target="y"}', values: _x280 0+100x20}
      - {series: 'dropneck_confidence_total{model="m",model_id="new",target="y"}', values: _x280 0+50x20}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 24h50m
        exp_samples: [{labels: '{alertname="DropneckConfidenceFalls",model="m"}', value: 1}]

  - name: confidence that falls below the day's
    interval: 5m
    input_series:
      - {series: 'dropneck_predictions_total{model="falling",target="y",prediction="a"}', values: 0+100x300}
      - {series: 'dropneck_confidence_total{model="falling",target="y"}', values: 0+90x280 25250+50x19}
      - {series: 'dropneck_predictions_total{model="steady",target="y",prediction="a"}', values: 0+100x300}
      - {series: 'dropneck_confidence_total{model="steady",target="y"}', values: 0+50x300}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 24h50m
        exp_samples: [{labels: '{alertname="DropneckConfidenceFalls",model="falling"}', value: 1}]
