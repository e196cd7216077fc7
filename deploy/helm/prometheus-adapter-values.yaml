# Values for the prometheus-adapter chart. They give Kubernetes the metric that Canopy's
# autoscaler reads: the load of a pod's busiest engine, from 0 to 1.
rules:
  custom:
    - seriesQuery: canopy_engine_busy_seconds_total{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {as: canopy_engine_load}
      metricsQuery: max by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m]))
