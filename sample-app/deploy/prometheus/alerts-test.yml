# promtool test rules alerts-test.yml
rule_files:
  - alerts.yml

evaluation_interval: 15s

tests:
  - name: Nearly full fires on lasting use, not on a burst, a full cache or a limit of zero
    interval: 1m
    input_series:
      - {series: 'cuda_pool_memory_used_bytes{instance="full", device="0", kind="device"}', values: 95x20}
      - {series: 'cuda_pool_memory_limit_bytes{instance="full", device="0", kind="device"}', values: 100x20}
      - {series: 'cuda_pool_memory_used_bytes{instance="burst", device="0", kind="device"}', values: 95x4 50 95x14}
      - {series: 'cuda_pool_memory_limit_bytes{instance="burst", device="0", kind="device"}', values: 100x20}
      - {series: 'cuda_pool_memory_used_bytes{instance="cached", device="0", kind="device"}', values: 89x20}
      - {series: 'cuda_pool_memory_reserved_bytes{instance="cached", device="0", kind="device"}', values: 100x20}
      - {series: 'cuda_pool_memory_limit_bytes{instance="cached", device="0", kind="device"}', values: 100x20}
      - {series: 'cuda_pool_memory_used_bytes{instance="off", device="0", kind="device"}', values: 5x20}
      - {series: 'cuda_pool_memory_limit_bytes{instance="off", device="0", kind="device"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: CudaPoolNearlyFull, exp_alerts: []}
      - eval_time: 11m
        alertname: CudaPoolNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, instance: full, device: "0", kind: device}
            exp_annotations:
              summary: full uses 95% of its device memory limit on device 0.
              description: Raise the limit or add replicas. If use never falls, look for leaks.

  - name: Waiting fires on a queue that comes and goes, not on one burst
    interval: 30s
    input_series:
      - {series: 'cuda_pool_waiting{instance="busy", device="0"}', values: 2 0 2 0 2 0 2 0 2 0 2 0 2 0 0x20}
      - {series: 'cuda_pool_waiting{instance="burst", device="0"}', values: 50 50 0x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: CudaPoolWaiting, exp_alerts: []}
      - eval_time: 6m
        alertname: CudaPoolWaiting
        exp_alerts:
          - exp_labels: {severity: warning, instance: busy, device: "0"}
            exp_annotations:
              summary: Requests on busy keep waiting on device 0.
              description: Add replicas, or raise a limit or a model's concurrency. /actuator/cudapool shows who waits.
      - {eval_time: 10m, alertname: CudaPoolWaiting, exp_alerts: []}

  - name: Nearly full covers the host memory of spilled groups
    interval: 1m
    input_series:
      - {series: 'cuda_pool_memory_used_bytes{instance="a", device="all", kind="spilled"}', values: 95x20}
      - {series: 'cuda_pool_memory_limit_bytes{instance="a", device="all", kind="spilled"}', values: 100x20}
    alert_rule_test:
      - eval_time: 11m
        alertname: CudaPoolNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: all, kind: spilled}
            exp_annotations:
              summary: a uses 95% of its spilled memory limit on device all.
              description: Raise the limit or add replicas. If use never falls, look for leaks.

  - name: Refusing fires for a cause that goes on, not for a burst
    interval: 30s
    input_series:
      - {series: 'cuda_pool_failures_total{instance="a", device="0", kind="device", cause="driver-error"}', values: 0+1x16 16x20}
      - {series: 'cuda_pool_failures_total{instance="a", device="0", kind="device", cause="limit"}', values: 0 0 500x34}
    alert_rule_test:
      - {eval_time: 4m, alertname: CudaPoolRefusing, exp_alerts: []}
      - eval_time: 6m
        alertname: CudaPoolRefusing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "0", kind: device, cause: driver-error}
            exp_annotations:
              summary: Requests for device memory keep failing on device 0 of a, with the cause driver-error.
              description: /actuator/cudapool gives the latest error of each cause.
      - {eval_time: 12m, alertname: CudaPoolRefusing, exp_alerts: []}

  - name: A model that fails fires, and one that seldom fails or is idle does not
    interval: 30s
    input_series:
      - {series: 'cuda_pool_model_failures_total{instance="a", model="broken"}', values: 0+30x20}
      - {series: 'cuda_pool_model_runs_total{instance="a", model="broken"}', values: 7x20}
      - {series: 'cuda_pool_model_failures_total{instance="a", model="seldom"}', values: 0+1x20}
      - {series: 'cuda_pool_model_runs_total{instance="a", model="seldom"}', values: 0+99x20}
      - {series: 'cuda_pool_model_failures_total{instance="a", model="idle"}', values: 3x20}
      - {series: 'cuda_pool_model_runs_total{instance="a", model="idle"}', values: 3x20}
    alert_rule_test:
      - eval_time: 7m
        alertname: CudaPoolModelFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, model: broken}
            exp_annotations:
              summary: 100% of the runs of broken fail on a.
              description: /actuator/cudapool gives the latest error of each cause.

  - name: A model's waiting names what it lacks, and spares short waits and rare runs
    interval: 30s
    input_series:
      - {series: 'cuda_pool_model_wait_time_seconds_sum{instance="a", model="crowded", for="lane"}', values: 0+90x30}
      - {series: 'cuda_pool_model_wait_time_seconds_sum{instance="a", model="crowded", for="memory"}', values: 0+15x30}
      - {series: 'cuda_pool_model_run_time_seconds_sum{instance="a", model="crowded"}', values: 0+60x30}
      - {series: 'cuda_pool_model_wait_time_seconds_sum{instance="a", model="rare", for="memory"}', values: 0+2x30}
      - {series: 'cuda_pool_model_run_time_seconds_sum{instance="a", model="rare"}', values: 0+1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: CudaPoolModelWaiting, exp_alerts: []}
      - eval_time: 13m
        alertname: CudaPoolModelWaiting
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: crowded, for: lane}
            exp_annotations:
              summary: "Runs of crowded on a wait longer than they run (for: lane)."
              description: For a lane, raise the model's concurrency or add replicas. For memory, raise the limit of the pool or the tenant.

  - name: Replays that stop fire, but not for a model that is idle or never had any
    interval: 1m
    input_series:
      - {series: 'cuda_pool_model_replays_total{instance="a", model="stopped"}', values: 0+600x5 3000x30}
      - {series: 'cuda_pool_model_runs_total{instance="a", model="stopped"}', values: 0+600x35}
      - {series: 'cuda_pool_model_replays_total{instance="a", model="steady"}', values: 0+600x35}
      - {series: 'cuda_pool_model_runs_total{instance="a", model="steady"}', values: 0+600x35}
      - {series: 'cuda_pool_model_replays_total{instance="a", model="idle"}', values: 9x35}
      - {series: 'cuda_pool_model_runs_total{instance="a", model="idle"}', values: 9x35}
      - {series: 'cuda_pool_model_replays_total{instance="a", model="never"}', values: 0x35}
      - {series: 'cuda_pool_model_runs_total{instance="a", model="never"}', values: 0+600x35}
    alert_rule_test:
      - eval_time: 30m
        alertname: CudaPoolReplaysStopped
        exp_alerts:
          - exp_labels: {severity: info, instance: a, model: stopped}
            exp_annotations:
              summary: Runs of stopped on a are no longer replayed.
              description: They still give the same results, more slowly. /actuator/cudapool gives any reason.

  - name: Thrashing fires on lasting restores, not on a few, a warm-up or spills alone
    interval: 30s
    input_series:
      - {series: 'cuda_pool_spill_moves_seconds_sum{instance="a", device="0", direction="restore"}', values: 0+15x30}
      - {series: 'cuda_pool_spill_moves_seconds_sum{instance="few", device="0", direction="restore"}', values: 0+3x30}
      - {series: 'cuda_pool_spill_moves_seconds_sum{instance="few", device="0", direction="spill"}', values: 0+15x30}
      - {series: 'cuda_pool_spill_moves_seconds_sum{instance="warm", device="0", direction="restore"}', values: 0+30x6 180x24}
    alert_rule_test:
      - {eval_time: 9m, alertname: CudaPoolThrashing, exp_alerts: []}
      - eval_time: 13m
        alertname: CudaPoolThrashing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "0", direction: restore}
            exp_annotations:
              summary: Device 0 of a spends 50% of its time restoring spill groups.
              description: The busy groups do not fit. Raise the limit, or send each group's requests to fewer replicas.

  - name: Leaks fire for an hour after each new one, and not on a restart
    interval: 1m
    input_series:
      - {series: 'cuda_pool_leaks_total{instance="early", device="0"}', values: 3x99 0x100}
      - {series: 'cuda_pool_leaks_total{instance="late", device="0"}', values: 0x99 1x100}
    alert_rule_test:
      - eval_time: 5m
        alertname: CudaPoolLeaks
        exp_alerts:
          - exp_labels: {severity: warning, instance: early, device: "0"}
            exp_annotations:
              summary: early suspects a leak on device 0.
              description: The log and /actuator/cudapool show where the buffer was allocated.
      - {eval_time: 90m, alertname: CudaPoolLeaks, exp_alerts: []}
      - eval_time: 105m
        alertname: CudaPoolLeaks
        exp_alerts:
          - exp_labels: {severity: warning, instance: late, device: "0"}
            exp_annotations:
              summary: late suspects a leak on device 0.
              description: The log and /actuator/cudapool show where the buffer was allocated.
      - {eval_time: 170m, alertname: CudaPoolLeaks, exp_alerts: []}

  - name: A failed device fires at once and outlasts the restart
    interval: 1m
    input_series:
      - {series: 'cuda_pool_failed{instance="a", device="0"}', values: 0x30}
      - {series: 'cuda_pool_failed{instance="a", device="1"}', values: 0 0 1 stale 0x26}
    alert_rule_test:
      - {eval_time: 1m, alertname: CudaPoolDeviceFailed, exp_alerts: []}
      - eval_time: 2m
        alertname: CudaPoolDeviceFailed
        exp_alerts: &failed
          - exp_labels: {severity: critical, instance: a, device: "1"}
            exp_annotations:
              summary: Device 1 of a has failed.
              description: Only a new process recovers it. The log names the CUDA error.
      - {eval_time: 10m, alertname: CudaPoolDeviceFailed, exp_alerts: *failed}
      - {eval_time: 20m, alertname: CudaPoolDeviceFailed, exp_alerts: []}
