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
                description: Balancer chooses among a service's endpoints.
                properties:
                  algorithm:
                    description: How an endpoint is chosen for a request.
                    enum:
                    - PeakEWMA
                    - LeastRequest
                    - RoundRobin
                    - ConsistentHash
                    type: string
                  hashCookie:
                    description: The cookie whose value ConsistentHash keeps on one
                      endpoint.
                    maxLength: 256
                    pattern: ^[-A-Za-z0-9!#$%&'*+.^_\x60|~]+$
                    type: string
                  hashHeader:
                    description: The header, or gRPC metadata key, whose value ConsistentHash
                      keeps on one endpoint.
                    maxLength: 256
                    pattern: ^[-A-Za-z0-9!#$%&'*+.^_\x60|~]+$
                    type: string
                  slowStart:
                    description: How long a new endpoint takes to reach its full share.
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
                    description: How long a first ejection lasts.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 1ms to 8760h
                      rule: duration(self) >= duration('1ms') && duration(self) <=
                        duration('8760h')
                  consecutiveFailures:
                    description: The failures in a row that eject an endpoint. 0 turns
                      ejection off.
                    format: int32
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  maxDuration:
                    description: How long a repeated ejection can last.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 1ms to 8760h
                      rule: duration(self) >= duration('1ms') && duration(self) <=
                        duration('8760h')
                  maxPercent:
                    description: The largest share of the endpoints that is ejected
                      at once.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                type: object
              onDisconnect:
                description: |-
                  What happens to a request whose caller leaves: Drain, Close, or Auto, which
                  under a bound passes on a few cancellations at a time and drains the rest,
                  and is otherwise Close.
                enum:
                - Auto
                - Drain
                - Close
                type: string
              onTimeout:
                description: |-
                  What happens to a request at timeouts.request: Drain keeps its slot until
                  the late reply has come, and Close frees the slot at once.
                enum:
                - Drain
                - Close
                type: string
              pool:
                description: |-
                  Pool bounds each endpoint's connections and the service's queue. Nothing is
                  bounded unless it is set, and 1000000 lifts a bound that a lower layer has set.
                properties:
                  idleTimeout:
                    description: How long an unused connection is kept. 0s means no
                      limit.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  maxConnections:
                    description: 'The most connections to each endpoint: dialling,
                      busy, draining and idle.'
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  maxDialing:
                    description: The most dials in progress to each endpoint.
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  maxIdle:
                    description: The most idle connections to each endpoint. It follows
                      maxConnections unless set.
                    format: int32
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  maxLifetime:
                    description: How long a connection is reused. 0s means no limit.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  maxPending:
                    description: The most requests that wait for a slot, for the whole
                      service.
                    format: int32
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  maxStreams:
                    description: The most HTTP/2 streams to each endpoint.
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  maxTunnels:
                    description: The most tunnels and upgraded connections, such as
                      WebSockets, to each endpoint.
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  pendingTimeout:
                    description: How long a request waits for a slot. 0s means no
                      limit.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  pipelineDepth:
                    description: The most GET requests in flight on one HTTP/1.1 connection.
                      HEAD counts too if `sharing` is Always.
                    format: int32
                    maximum: 64
                    minimum: 1
                    type: integer
                  sharing:
                    description: |-
                      When a connection passes from one caller to another: Safe only if nothing of
                      one can reach the other, or Always, for a server that is trusted.
                    enum:
                    - Safe
                    - Always
                    type: string
                type: object
              retries:
                description: Retries limits how often a request is sent again.
                properties:
                  attempts:
                    description: The most attempts after the first.
                    format: int32
                    maximum: 10
                    minimum: 0
                    type: integer
                  budgetPercent:
                    description: The retries allowed, as a share of recent requests,
                      on top of 10 a second.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  onStatus:
                    description: |-
                      The reply statuses that an idempotent request is retried on. A list, even
                      an empty one, replaces that of the layer below.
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
                description: |-
                  The Services, or ports of them, that the policy is for. Of several
                  policies with the same target, the oldest holds it.
                items:
                  description: TargetRef names a Service in the policy's namespace,
                    or one port of it.
                  properties:
                    group:
                      description: The target's API group, which can only be the core
                        group.
                      enum:
                      - ""
                      type: string
                    kind:
                      description: The target's kind, which can only be Service.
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
                      description: |-
                        The number or name of one of the Service's TCP ports, not of its pods'.
                        Without it the target is the whole Service.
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
                description: Timeouts limits the phases of an exchange. 0s means no
                  limit.
                properties:
                  connect:
                    description: For a dial.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  drain:
                    description: For a reply that nobody wants any more.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  request:
                    description: Until the reply's head, queueing and retries included.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  stall:
                    description: For a body that makes no progress.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: want a duration with a unit, such as 250ms, 5s or 2m,
                        from 0s to 8760h
                      rule: duration(self) >= duration('0s') && duration(self) <=
                        duration('8760h')
                  tlsHandshake:
                    description: For a TLS handshake.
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
