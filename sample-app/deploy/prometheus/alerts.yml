groups:
  - name: cuda-pool
    rules:
      # Used, not reserved: a healthy pool keeps its cache up to the limit.
      - alert: CudaPoolNearlyFull
        expr: cuda_pool_memory_used_bytes / (cuda_pool_memory_limit_bytes > 0) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its {{ $labels.kind }} memory limit on device {{ $labels.device }}."
          description: Raise the limit or add replicas. If use never falls, look for leaks.

      # An average, because a queue that comes and goes is empty at some scrapes.
      - alert: CudaPoolWaiting
        expr: avg_over_time(cuda_pool_waiting[2m]) > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Requests on {{ $labels.instance }} keep waiting on device {{ $labels.device }}."
          description: Add replicas, or raise a limit or a model's concurrency. /actuator/cudapool shows who waits.

      # The wait is longer than the range, so that one burst, or a short drain, does not fire.
      - alert: CudaPoolRefusing
        expr: rate(cuda_pool_failures_total[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Requests for {{ $labels.kind }} memory keep failing on device {{ $labels.device }} of {{ $labels.instance }}, with the cause {{ $labels.cause }}."
          description: /actuator/cudapool gives the latest error of each cause.

      - alert: CudaPoolModelFailing
        expr: |
          rate(cuda_pool_model_failures_total[2m])
            / (rate(cuda_pool_model_failures_total[2m]) + rate(cuda_pool_model_runs_total[2m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.model }} fail on {{ $labels.instance }}."
          description: /actuator/cudapool gives the latest error of each cause.

      # The second condition spares a model that is hardly used.
      - alert: CudaPoolModelWaiting
        expr: |
          rate(cuda_pool_model_wait_time_seconds_sum[2m]) > ignoring(for) group_left rate(cuda_pool_model_run_time_seconds_sum[2m])
            and rate(cuda_pool_model_wait_time_seconds_sum[2m]) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Runs of {{ $labels.model }} on {{ $labels.instance }} wait longer than they run (for: {{ $labels.for }})."
          description: For a lane, raise the model's concurrency or add replicas. For memory, raise the limit of the pool or the tenant.

      - alert: CudaPoolReplaysStopped
        expr: |
          cuda_pool_model_replays_total > 0
            and rate(cuda_pool_model_replays_total[5m]) == 0 and rate(cuda_pool_model_runs_total[5m]) > 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "Runs of {{ $labels.model }} on {{ $labels.instance }} are no longer replayed."
          description: They still give the same results, more slowly. /actuator/cudapool gives any reason.

      - alert: CudaPoolThrashing
        expr: rate(cuda_pool_spill_moves_seconds_sum{direction="restore"}[2m]) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} spends {{ $value | humanizePercentage }} of its time restoring spill groups."
          description: The busy groups do not fit. Raise the limit, or send each group's requests to fewer replicas.

      # The second line catches a leak that was counted before the first scrape.
      - alert: CudaPoolLeaks
        expr: |
          increase(cuda_pool_leaks_total[1h]) > 0
            or (cuda_pool_leaks_total > 0 unless last_over_time(cuda_pool_leaks_total[1h] offset 1h))
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} suspects a leak on device {{ $labels.device }}."
          description: The log and /actuator/cudapool show where the buffer was allocated.

      # Looks back, because the liveness probe soon restarts the process and clears the gauge.
      - alert: CudaPoolDeviceFailed
        expr: max_over_time(cuda_pool_failed[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} has failed."
          description: Only a new process recovers it. The log names the CUDA error.
