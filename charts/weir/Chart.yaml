apiVersion: v2
name: weir
description: A service mesh that bounds the work on each endpoint
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars are stable from 1.33. The -0 admits vendors' suffixes.
kubeVersion: ">=1.33.0-0"
keywords: [service-mesh, proxy, load-balancing]
