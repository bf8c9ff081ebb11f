server:
  address: 127.0.0.1
  shutdown: graceful
  tomcat:
    # Reads the rest of a refused upload, so that the client gets to see the refusal.
    max-swallow-size: 256MB

spring:
  application:
    name: sample-app
  mvc:
    problemdetails:
      enabled: true
  servlet:
    multipart:
      enabled: false

cuda:
  pool:
    # Simulates a GPU where there is none. In production, write cuda.
    driver: auto
    acquire-timeout: 10s

blur:
  # The page sends a PNG, which can take four bytes a pixel.
  max-body: 100MB
  max-pixels: 25000000

management:
  endpoints:
    web:
      exposure:
        include: cudapool, health, metrics, prometheus
  endpoint:
    cudapool:
      # Anyone who can reach the port can change the pool. Only loopback can, here.
      access: unrestricted
    health:
      show-details: always
      probes:
        enabled: true
