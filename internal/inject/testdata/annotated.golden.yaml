metadata:
  annotations:
    prometheus.io/port: "9090"
    weirmesh.io/proxy-head-timeout: 0s
    weirmesh.io/proxy-image: local.test/weir-proxy:canary
    weirmesh.io/proxy-log-level: Debug
    weirmesh.io/proxy-max-head-bytes: 256Ki
    weirmesh.io/proxy-memory-request: 512Mi
    weirmesh.io/proxy-workers: "2"
    weirmesh.io/skip-inbound-ports: 80, 443
    weirmesh.io/skip-outbound-cidrs: 10.1.2.3/8 FD00::/8
    weirmesh.io/skip-outbound-ports: "025, 8000-8100,\r\n"
  labels:
    weirmesh.io/inject: enabled
    weirmesh.io/injected: "true"
  name: annotated
spec:
  containers:
  - image: app
    name: app
  fieldOfALaterKubernetes: kept
  imagePullSecrets:
  - name: registry
  initContainers:
  - args:
    - init
    - --skip-outbound-ports
    - 025,8000-8100
    - --skip-outbound-cidrs
    - 10.1.2.3/8,FD00::/8
    - --skip-inbound-ports
    - 80,443
    image: local.test/weir-proxy:canary
    imagePullPolicy: IfNotPresent
    name: weir-init
    resources:
      limits:
        cpu: "2"
        memory: 512Mi
      requests:
        cpu: 20m
        memory: 512Mi
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        add:
        - NET_ADMIN
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsGroup: 58213
      runAsNonRoot: false
      runAsUser: 0
      seccompProfile:
        type: RuntimeDefault
    terminationMessagePolicy: FallbackToLogsOnError
  - args:
    - sidecar
    - --controller
    - weir-controller.weir-system.svc:16010
    - --trust-file
    - /var/run/secrets/weirmesh.io/ca.crt
    - --token-file
    - /var/run/secrets/weirmesh.io/token
    - --log-level
    - debug
    - --workers
    - "2"
    - --max-head-bytes
    - "262144"
    - --head-timeout
    - 0s
    env:
    - name: WEIR_MEMORY_LIMIT
      valueFrom:
        resourceFieldRef:
          divisor: "1"
          resource: limits.memory
    - name: WEIR_MEMORY_LIMIT_FILE
      value: /var/run/secrets/weirmesh.io/memory-limit
    image: local.test/weir-proxy:canary
    imagePullPolicy: IfNotPresent
    livenessProbe:
      failureThreshold: 3
      httpGet:
        path: /live
        port: 16020
      periodSeconds: 10
      timeoutSeconds: 5
    name: weir-proxy
    ports:
    - containerPort: 16020
      name: weir-admin
      protocol: TCP
    readinessProbe:
      failureThreshold: 6
      httpGet:
        path: /serving
        port: 16020
      periodSeconds: 5
      timeoutSeconds: 5
    resources:
      limits:
        cpu: "2"
        memory: 512Mi
      requests:
        cpu: 20m
        memory: 512Mi
    restartPolicy: Always
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsGroup: 58213
      runAsNonRoot: true
      runAsUser: 59777
      seccompProfile:
        type: RuntimeDefault
    startupProbe:
      failureThreshold: 60
      httpGet:
        path: /ready
        port: 16020
      periodSeconds: 1
      timeoutSeconds: 1
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /var/run/secrets/weirmesh.io
      name: weir-credentials
      readOnly: true
  - anotherLaterField: kept
    image: app
    name: migrate
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
  volumes:
  - emptyDir: {}
    name: data
  - name: weir-credentials
    projected:
      sources:
      - serviceAccountToken:
          audience: weirmesh.io/controller
          expirationSeconds: 3600
          path: token
      - configMap:
          items:
          - key: ca.crt
            path: ca.crt
          name: weir-trust
      - downwardAPI:
          items:
          - path: memory-limit
            resourceFieldRef:
              containerName: weir-proxy
              divisor: "1"
              resource: limits.memory
