---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: servicepolicies.weirmesh.io
spec:
  group: weirmesh.io
  names:
    categories:
    - weir
    kind: ServicePolicy
    listKind: ServicePolicyList
    plural: servicepolicies
    shortNames:
    - svcpol
    singular: servicepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.targets
      name: Targets
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ServicePolicy says how meshed callers bound, balance and retry their traffic
          to Services in its namespace. Each caller's sidecar enforces it by itself.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: |-
              ServicePolicySpec is a policy and its targets. A field that is left out takes
              its value from the policy of the whole Service, then from the chart's
              mesh-wide values, then from Weir's defaults.
            properties:
              balancer:
                description: Balancer chooses the endpoint for each request.
                properties:
                  algorithm:
                    description: How an endpoint is chosen. Defaults to PeakEWMA.
                    enum:
                    - PeakEWMA
                    - LeastRequest
                    - RoundRobin
                    - ConsistentHash
                    type: string
                  hashCookie:
                    description: The cookie that ConsistentHash goes by.
                    maxLength: 256
                    pattern: ^[-A-Za-z0-9!#$%&'*+.^_\x60|~]+$
                    type: string
                  hashHeader:
                    description: The header or gRPC metadata key that ConsistentHash
                      goes by.
                    maxLength: 256
                    pattern: ^[-A-Za-z0-9!#$%&'*+.^_\x60|~]+$
                    type: string
                  slowStart:
                    description: |-
                      How long a new endpoint takes to reach its full share. Set it for pods that must
                      warm up.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                type: object
                x-kubernetes-validations:
                - message: want balancer.algorithm ConsistentHash together with exactly
                    one of balancer.hashHeader and balancer.hashCookie
                  rule: 'has(self.algorithm) && self.algorithm == ''ConsistentHash''
                    ? has(self.hashHeader) != has(self.hashCookie) : !has(self.hashHeader)
                    && !has(self.hashCookie)'
              ejection:
                description: Ejection takes failing endpoints out of use.
                properties:
                  baseDuration:
                    description: The first ejection. Each further one doubles. Defaults
                      to 5s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 1ms to 8760h
                      rule: duration(self) >= duration('1ms') && duration(self) <=
                        duration('8760h')
                  consecutiveFailures:
                    description: The failures in a row that eject an endpoint, or
                      0 for never. Defaults to 5.
                    format: int32
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  maxDuration:
                    description: The longest ejection. Defaults to 2m.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 1ms to 8760h
                      rule: duration(self) >= duration('1ms') && duration(self) <=
                        duration('8760h')
                  maxPercent:
                    description: The share of endpoints that may be out at once. Defaults
                      to 50.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                type: object
              onDisconnect:
                description: What becomes of a request whose caller leaves. Defaults
                  to Auto.
                enum:
                - Auto
                - Drain
                - Close
                type: string
              onTimeout:
                description: What becomes of a request that times out. Defaults to
                  Drain.
                enum:
                - Drain
                - Close
                type: string
              pool:
                description: Pool sets the bounds and the queue. Nothing is bounded
                  by default.
                properties:
                  idleTimeout:
                    description: |-
                      How long an idle connection is kept. Keep it below the idle limit of any firewall on
                      the way. Defaults to 30s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  maxConnections:
                    description: |-
                      The most connections to each endpoint, busy or idle. For HTTP/1.1 this bounds the
                      requests at work.
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  maxDialing:
                    description: |-
                      The most dials in progress to each endpoint. Keep it below the server's listen
                      backlog. Over TLS it is 64 unless set.
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  maxIdle:
                    description: |-
                      The most idle connections to each endpoint. It follows maxConnections unless set.
                      Lower it for a server with a thread per connection.
                    format: int32
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  maxLifetime:
                    description: How long a connection is reused. Set it if the endpoint
                      is a load balancer.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  maxPending:
                    description: |-
                      The most requests in the queue, for the whole Service, or 0 for no queue. Defaults
                      to 1024.
                    format: int32
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  maxStreams:
                    description: The most HTTP/2 requests and gRPC calls at each endpoint.
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  maxTunnels:
                    description: The most TCP tunnels and WebSockets to each endpoint.
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  pendingTimeout:
                    description: How long a request may queue. Defaults to 5s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  pipelineDepth:
                    description: |-
                      The most GETs in flight on one HTTP/1.1 connection. One slow reply delays those
                      behind it. Defaults to 1.
                    format: int32
                    maximum: 64
                    minimum: 1
                    type: integer
                  sharing:
                    description: When a connection may pass to another caller. Defaults
                      to Safe.
                    enum:
                    - Safe
                    - Always
                    type: string
                type: object
              retries:
                description: Retries limits how often a request is sent again.
                properties:
                  attempts:
                    description: The most attempts after the first. Defaults to 2.
                    format: int32
                    maximum: 10
                    minimum: 0
                    type: integer
                  budgetPercent:
                    description: Retries as a share of recent requests, on top of
                      10 a second. Defaults to 20.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  onStatus:
                    description: Statuses on which an idempotent request is retried.
                    items:
                      format: int32
                      maximum: 599
                      minimum: 400
                      type: integer
                    maxItems: 200
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              targetRefs:
                description: Services in the policy's namespace.
                items:
                  description: TargetRef names a Service in the policy's namespace,
                    or one port of it.
                  properties:
                    group:
                      description: The target's API group.
                      enum:
                      - ""
                      type: string
                    kind:
                      description: The target's kind.
                      enum:
                      - Service
                      type: string
                    name:
                      description: The Service's name.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    port:
                      anyOf:
                      - type: integer
                      - type: string
                      description: A port of the Service, not its targetPort. Without
                        it, all ports.
                      maxLength: 63
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: want a port's number, from 1 to 65535, or its name
                        rule: 'type(self) == int ? self >= 1 && self <= 65535 : self.matches(''^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'')'
                  required:
                  - name
                  type: object
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              timeouts:
                description: Timeouts are off by default, except for drain.
                properties:
                  connect:
                    description: The time for a dial. Without it the kernel gives
                      up after about two minutes.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  drain:
                    description: How long an abandoned request keeps its slot. Defaults
                      to 30s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  request:
                    description: |-
                      The time until the reply's headers, with queueing and retries. The caller then gets
                      504.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  stall:
                    description: How long a body may make no progress.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  tlsHandshake:
                    description: The time from a dial until the connection is usable.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                type: object
            required:
            - targetRefs
            type: object
          status:
            description: ServicePolicyStatus says where the policy is in force.
            properties:
              conditions:
                description: Accepted, Conflicted and TargetNotFound.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              targets:
                description: The targets that the policy holds, such as "web,api:8080".
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
