# Two HTTP services that share a policy, and a TCP service found by DNS.
admin: 127.0.0.1:16020 # /live, /ready and /metrics
workers: 2
limits:
  headTimeout: 10s

services:
  - name: web
    listen: 127.0.0.1:8080
    endpoints:
      - 127.0.0.1:9001
      - 127.0.0.1:9002
    policy: &web
      pool:
        maxConnections: 64 # what one server can work on at once
      timeouts:
        request: 2s
      retries:
        onStatus: [502, 503]

  - name: search
    listen: 127.0.0.1:8081
    protocol: http
    endpoints:
      - search.internal:9200 # every address of the name is an endpoint
    tls: {} # checked against the system's roots; caFile names others
    policy:
      <<: *web
      balancer:
        algorithm: LeastRequest
        slowStart: 30s

  - name: cache
    listen: 127.0.0.1:6379
    protocol: tcp
    endpoints:
      - cache.internal:6379
