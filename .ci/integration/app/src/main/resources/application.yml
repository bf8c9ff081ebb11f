server:
  address: 127.0.0.1
  port: 0

cuda:
  pool:
    driver: simulated
    limit: 512MiB

management:
  endpoints.web.exposure.include: cudapool, health, metrics
  endpoint:
    cudapool.access: unrestricted
    health.show-details: always
