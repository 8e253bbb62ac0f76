---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: inboundpolicies.weirmesh.io
spec:
  group: weirmesh.io
  names:
    categories:
    - weir
    kind: InboundPolicy
    listKind: InboundPolicyList
    plural: inboundpolicies
    shortNames:
    - inpol
    singular: inboundpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mtls
      name: mTLS
      type: string
    - jsonPath: .spec.maxRequests
      name: Max-Requests
      type: integer
    - jsonPath: .status.pods
      name: Pods
      type: integer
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
          InboundPolicy says who may call meshed pods in its namespace, and how much
          work they take on. Each pod's own sidecar enforces it.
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
              InboundPolicySpec is a rule and the ports that it is for. The policies that
              select a port combine. Each field comes from the highest rank that sets it:
              those that name the port, those with a selector, those for the whole
              namespace, and the chart. Within a rank, allow lists add up, Strict beats
              Permissive, Header beats None and the lowest bound or rate wins. A field's
              default holds only where no policy sets it.
            properties:
              allow:
                description: Who may call. `{}` admits nobody. By default, anybody
                  may.
                properties:
                  cidrs:
                    description: Callers by address, such as `10.0.0.0/8`.
                    items:
                      maxLength: 49
                      type: string
                      x-kubernetes-validations:
                      - message: want a network such as 10.0.0.0/8, 10.1.2.3/32 or
                          fd00::/8
                        rule: isCIDR(self)
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                  mode:
                    description: Enforce, the default, refuses other callers. Audit
                      only logs and counts them.
                    enum:
                    - Enforce
                    - Audit
                    type: string
                  namespaces:
                    description: Meshed callers, by namespace.
                    items:
                      description: NamespaceName is the name of a namespace.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                  rules:
                    description: Callers that may make only some requests.
                    items:
                      description: |-
                        AllowRule lets some callers make some requests. It lies within Allow so that a
                        controller which does not know the field admits fewer callers, and never more.
                      properties:
                        cidrs:
                          description: Callers by address, such as `10.0.0.0/8`.
                          items:
                            maxLength: 49
                            type: string
                            x-kubernetes-validations:
                            - message: want a network such as 10.0.0.0/8, 10.1.2.3/32
                                or fd00::/8
                              rule: isCIDR(self)
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                        grpc:
                          description: The gRPC calls that they may make.
                          items:
                            description: GRPCCalls are calls to one service.
                            properties:
                              methods:
                                description: Such as `GetOrder`. By default, all.
                                items:
                                  maxLength: 256
                                  pattern: ^[-_A-Za-z0-9]+$
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              service:
                                description: The full name, such as `shop.v1.Orders`.
                                maxLength: 256
                                type: string
                                x-kubernetes-validations:
                                - message: want a service with its package and no
                                    slash, such as shop.v1.Orders
                                  rule: self.matches('^[-_A-Za-z0-9]+([.][-_A-Za-z0-9]+)*$')
                            required:
                            - service
                            type: object
                          maxItems: 100
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        http:
                          description: The HTTP requests that they may make.
                          items:
                            description: HTTPRequests are those with one of the methods
                              and the path.
                            properties:
                              methods:
                                description: GET does not imply HEAD. By default,
                                  all but CONNECT.
                                items:
                                  maxLength: 32
                                  type: string
                                  x-kubernetes-validations:
                                  - message: want a method in capitals, such as GET;
                                      for every method, leave the list out
                                    rule: self.matches('^[A-Z][-_A-Z]*$')
                                  - message: CONNECT cannot be allowed, since no rule
                                      could judge what its tunnel carries; for a WebSocket,
                                      allow GET
                                    rule: self != 'CONNECT'
                                maxItems: 16
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              path:
                                description: An exact path, percent-encoded, of up
                                  to 256 bytes.
                                maxLength: 256
                                type: string
                                x-kubernetes-validations:
                                - message: want a percent-encoded path that begins
                                    with /, with no query, semicolon or wildcard;
                                    pathPrefix takes all that is below a path
                                  rule: self.matches('^/([-A-Za-z0-9._~!$&\\x27()+,=:@/]|%[0-9A-Fa-f]{2})*$')
                                - message: servers differ on how to read a doubled
                                    slash, a dot segment, a space at either end of
                                    a segment, or an encoded control character or
                                    delimiter
                                  rule: '!self.matches(''(?i)//|/([.]|%2e){1,2}(/|$)|%([01].|2[35f]|3[bf]|5c|7f)|/%20|%20(/|$)'')'
                              pathPrefix:
                                description: '`/api` matches `/api` and `/api/items`,
                                  but not `/apis`.'
                                maxLength: 256
                                type: string
                                x-kubernetes-validations:
                                - message: want a percent-encoded path that begins
                                    with /, with no query, semicolon or wildcard;
                                    pathPrefix takes all that is below a path
                                  rule: self.matches('^/([-A-Za-z0-9._~!$&\\x27()+,=:@/]|%[0-9A-Fa-f]{2})*$')
                                - message: servers differ on how to read a doubled
                                    slash, a dot segment, a space at either end of
                                    a segment, or an encoded control character or
                                    delimiter
                                  rule: '!self.matches(''(?i)//|/([.]|%2e){1,2}(/|$)|%([01].|2[35f]|3[bf]|5c|7f)|/%20|%20(/|$)'')'
                            type: object
                            x-kubernetes-validations:
                            - message: 'want either path or pathPrefix; for every
                                path, write pathPrefix: /'
                              rule: has(self.path) != has(self.pathPrefix)
                          maxItems: 100
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        namespaces:
                          description: Meshed callers, by namespace.
                          items:
                            description: NamespaceName is the name of a namespace.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                        serviceAccounts:
                          description: Meshed callers, by service account.
                          items:
                            description: ServiceAccountRef names a service account.
                            properties:
                              name:
                                description: The account's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                              namespace:
                                description: By default, the policy's namespace.
                                maxLength: 63
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                      x-kubernetes-validations:
                      - message: 'name the callers in serviceAccounts, namespaces
                          or cidrs; for anybody, write cidrs: [0.0.0.0/0, ''::/0'']'
                        rule: has(self.serviceAccounts) && size(self.serviceAccounts)
                          > 0 || has(self.namespaces) && size(self.namespaces) > 0
                          || has(self.cidrs) && size(self.cidrs) > 0
                      - message: name the requests in http or grpc; list callers that
                          may do anything directly under allow
                        rule: has(self.http) || has(self.grpc)
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  serviceAccounts:
                    description: Meshed callers, by service account.
                    items:
                      description: ServiceAccountRef names a service account.
                      properties:
                        name:
                          description: The account's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                        namespace:
                          description: By default, the policy's namespace.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              callerIdentity:
                description: |-
                  Header names each request's caller in `Weir-Caller`, and the ports then take
                  only HTTP. The default is None.
                enum:
                - None
                - Header
                type: string
              maxRequests:
                description: |-
                  The most HTTP requests at work in each pod at once, over all this policy's
                  ports. By default, there is no bound.
                format: int32
                maximum: 1000000
                minimum: 1
                type: integer
              mtls:
                description: Strict refuses unmeshed callers. By default, the chart
                  decides.
                enum:
                - Permissive
                - Strict
                type: string
              podSelector:
                description: The pods that the policy is for. `{}` selects the whole
                  namespace.
                properties:
                  matchExpressions:
                    description: Requirements that a pod must meet.
                    items:
                      description: LabelRequirement is a condition on one label.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: The test to apply.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            description: LabelValue is the value of a label.
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist
                          take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      description: LabelValue is the value of a label.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that a pod must have.
                    maxProperties: 32
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              ports:
                description: Numbers or names of the pods' TCP ports, not of a Service's.
                  By default, all.
                items:
                  anyOf:
                  - type: integer
                  - type: string
                  maxLength: 15
                  x-kubernetes-int-or-string: true
                  x-kubernetes-validations:
                  - message: want a port's number, from 1 to 65535 and not in quotes,
                      or its name
                    rule: 'type(self) == int ? self >= 1 && self <= 65535 : self.matches(''^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'')
                      && self.matches(''[a-z]'')'
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              rateLimit:
                description: How fast each pod takes requests, over all this policy's
                  ports.
                properties:
                  perCaller:
                    description: For each service account, or unmeshed address.
                    properties:
                      burst:
                        description: The most at once, by default `requests`.
                        format: int32
                        maximum: 1000000
                        minimum: 1
                        type: integer
                      per:
                        description: The period, by default 1s.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: want a duration with a unit, such as 1s, 1m or
                            1h, from 1s to 24h
                          rule: duration(self) >= duration('1s') && duration(self)
                            <= duration('24h')
                      requests:
                        description: Requests admitted in each period.
                        format: int32
                        maximum: 1000000
                        minimum: 1
                        type: integer
                    required:
                    - requests
                    type: object
                  total:
                    description: For all callers together.
                    properties:
                      burst:
                        description: The most at once, by default `requests`.
                        format: int32
                        maximum: 1000000
                        minimum: 1
                        type: integer
                      per:
                        description: The period, by default 1s.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: want a duration with a unit, such as 1s, 1m or
                            1h, from 1s to 24h
                          rule: duration(self) >= duration('1s') && duration(self)
                            <= duration('24h')
                      requests:
                        description: Requests admitted in each period.
                        format: int32
                        maximum: 1000000
                        minimum: 1
                        type: integer
                    required:
                    - requests
                    type: object
                type: object
                x-kubernetes-validations:
                - message: want total, perCaller or both
                  rule: has(self.total) || has(self.perCaller)
            required:
            - podSelector
            type: object
          status:
            description: InboundPolicyStatus says where the policy is in force.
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
              pods:
                description: How many pods the policy covers.
                format: int32
                type: integer
              rank:
                description: Port, Selector or Namespace.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
