metadata:
  labels:
    weirmesh.io/injected: "true"
  name: bare
spec:
  containers:
  - image: app
    name: app
  imagePullSecrets:
  - name: registry
  initContainers:
  - args:
    - init
    image: local.test/weir-proxy:dev
    imagePullPolicy: IfNotPresent
    name: weir-init
    resources:
      limits:
        cpu: "1"
        memory: 256Mi
      requests:
        cpu: 20m
        memory: 32Mi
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
    - info
    env:
    - name: WEIR_MEMORY_LIMIT
      valueFrom:
        resourceFieldRef:
          divisor: "1"
          resource: limits.memory
    - name: WEIR_MEMORY_LIMIT_FILE
      value: /var/run/secrets/weirmesh.io/memory-limit
    image: local.test/weir-proxy:dev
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
        cpu: "1"
        memory: 256Mi
      requests:
        cpu: 20m
        memory: 32Mi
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
  volumes:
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
