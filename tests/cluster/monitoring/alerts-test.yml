# Cases for `promtool test rules`.
rule_files: [../../../monitoring/alerts.yml]
tests:
  - name: a failover raises nothing
    interval: 1m
    input_series:
      - {series: 'heddle_leader{job="a", instance="rm1"}', values: 1 1 0 0 0 0}
      - {series: 'heddle_leader{job="a", instance="rm2"}', values: 0 0 0 1 1 1}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 3m, exp_samples: []}

  - name: a lost quorum raises one alert, and not one for each node
    interval: 1m
    input_series:
      - {series: 'heddle_leader{job="a", instance="rm1"}', values: 1 0 0 0 0 0}
      - {series: 'heddle_node_connected{job="a", instance="node1"}', values: 1 0 0 0 0 0}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="HeddleNoLeader"}', value: 1}]

  - name: the loss of every manager is noticed
    interval: 1m
    input_series:
      - {series: 'heddle_leader{job="a", instance="rm1"}', values: 1 stale}
      - {series: 'heddle_build_info{job="a", instance="rm1"}', values: 1 stale}
      - {series: 'up{job="a", instance="rm1"}', values: 1 0 0 0 0 0}
      - {series: 'up{job="other", instance="x"}', values: 0 0 0 0 0 0}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="HeddleManagersDown"}', value: 1}
          - {labels: '{alertname="HeddleDaemonDown"}', value: 1}

  - name: a node that misses its own cluster's leader is noticed, in whichever job it is
    interval: 1m
    input_series:
      - {series: 'heddle_leader{job="heddle", instance="rm1"}', values: 1x5}
      - {series: 'heddle_node_connected{job="heddle", instance="same-job"}', values: 0x5}
      - {series: 'heddle_node_connected{job="heddle-nodes", instance="other-job"}', values: 0x5}
      - {series: 'heddle_leader{job="b", instance="rm1"}', values: 0x5}
      - {series: 'heddle_node_connected{job="b", instance="no-leader"}', values: 0x5}
      - {series: 'heddle_leader{job="c", cluster="c", instance="rm1"}', values: 0x5}
      - {series: 'heddle_node_connected{job="c-nodes", cluster="c", instance="no-leader"}', values: 0x5}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="HeddleNodeDisconnected", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{instance="same-job"}', value: 1}
          - {labels: '{instance="other-job"}', value: 1}
