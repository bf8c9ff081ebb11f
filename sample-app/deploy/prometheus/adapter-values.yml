# Values for the Helm chart of prometheus-adapter. They give the autoscaler each pod's waiters, over all its devices.
rules:
  custom:
    - seriesQuery: cuda_pool_waiting{namespace!="",pod!=""}
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
