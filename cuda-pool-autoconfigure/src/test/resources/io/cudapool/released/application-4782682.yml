# The cuda.pool properties that commit 4782682 added. Users have files like this one, so never edit it.
cuda:
  pool:
    driver: simulated
    limit: 50%
    min-free: 1GiB
    devices:
      1:
        min-free: 25%
    spill:
      limit: 512MiB
      idle: 2m
    guests:
      onnx-runtime:
        enabled: true
      libtorch:
        enabled: true
    simulated:
      count: 2
      memory: 8GiB
