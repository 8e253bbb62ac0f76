# Balances 127.0.0.1:8080 over two servers, with every default.
#
#   weir-proxy run --config config/standalone/minimal.yaml
services:
  - name: web
    listen: 127.0.0.1:8080
    endpoints: [127.0.0.1:9001, 127.0.0.1:9002]
