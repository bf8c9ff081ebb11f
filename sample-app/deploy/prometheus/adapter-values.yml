# Values for the Helm chart of prometheus-adapter. They give the autoscaler each pod's waiters, over all its devices.
prometheus:
  # Put your Prometheus's Service here. It must run in "monitoring", the only namespace that the network policy lets
  # scrape the pods; the chart would look for it in "default".
  url: http://prometheus.monitoring.svc
  port: 9090
rules:
  custom:
    - seriesQuery: cuda_pool_waiting{namespace!="",pod!=""}
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
