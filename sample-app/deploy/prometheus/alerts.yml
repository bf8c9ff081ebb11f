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
          summary: "Requests on {{ $labels.instance }} keep waiting for memory on device {{ $labels.device }}."
          description: Add replicas, or raise the limit of the pool or of the tenant that waits.

      # The wait is longer than the range, so that one burst, or a short drain, does not fire.
      - alert: CudaPoolRefusing
        expr: rate(cuda_pool_allocations_total{result="failed"}[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests for {{ $labels.kind }} memory on device {{ $labels.device }}."
          description: See /actuator/cudapool for a full pool, a tenant at its limit, or a draining or failed device.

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
