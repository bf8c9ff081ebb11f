# What a pod changes in the sample's own application.yml.
server:
  # Probes and clients come to the pod's address, not to loopback.
  address: 0.0.0.0
  port: 8080
  shutdown: graceful

spring:
  lifecycle:
    timeout-per-shutdown-phase: 30s

cuda:
  pool:
    # A pod that got no GPU must fail to start, not simulate one.
    driver: cuda
    # Less than the images that fit in the Java heap need, so that overload shows as waiters, for the autoscaler.
    limit: 1GiB
    shutdown-timeout: 10s

management:
  server:
    address: 0.0.0.0
    port: 8081
  endpoint:
    cudapool:
      access: read-only
    health:
      probes:
        enabled: true
        # Serves /livez and /readyz on port 8080, so that the probes test the port that clients use.
        add-additional-paths: true
