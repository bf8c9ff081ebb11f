# Every cuda.pool property of commit 0ed7f2a. Users have files like this one, so never edit it.
cuda:
  pool:
    enabled: true
    driver: simulated
    device-ids: [0, 2]
    limit: 75%
    initial-size: 64MiB
    allocator: paged
    release-threshold: 1.5GB
    idle-trim: 10m
    acquire-timeout: 5s
    max-waiters: 100
    zero-on-reuse: true
    shareable: false
    peer-access:
      2: read
    shutdown-timeout: PT20S
    devices:
      2:
        limit: 4GiB
        initial-size: 128Mi
        allocator: driver
        release-threshold: 25%
        idle-trim: 1h
        acquire-timeout: 500ms
        max-waiters: 7
        zero-on-reuse: false
        shareable: true
        peer-access:
          0: read-write
    tenants:
      image-search: { guaranteed: 1GiB, limit: 25% }
      "[team a]": { limit: 512MiB }
      batch:
    pinned:
      limit: 256MiB
    managed:
      limit: 25%
    leak-detection:
      mode: all
      threshold: 90s
    simulated:
      count: 3
      memory: 8GiB
