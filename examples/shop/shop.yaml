# The shop of docs/tutorial.md. Put your registry in place of local.test.
apiVersion: v1
kind: ServiceAccount
metadata: {name: catalog}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog}
spec:
  selector:
    matchLabels: {app: catalog}
  template:
    metadata:
      labels: {app: catalog}
      annotations: {kubectl.kubernetes.io/default-container: shop}
    spec:
      serviceAccountName: catalog
      containers:
        - name: shop
          image: local.test/shop:dev
          args: [catalog, v1]
          ports: [{name: http, containerPort: 8080}]
---
apiVersion: v1
kind: Service
metadata: {name: catalog}
spec:
  selector: {app: catalog}
  ports: [{port: 80, targetPort: http}]
---
# The next version has a Service of its own. It gets no calls until a route sends it some.
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog-canary}
spec:
  selector:
    matchLabels: {app: catalog-canary}
  template:
    metadata:
      labels: {app: catalog-canary}
      annotations: {kubectl.kubernetes.io/default-container: shop}
    spec:
      serviceAccountName: catalog
      containers:
        - name: shop
          image: local.test/shop:dev
          args: [catalog, v2]
          ports: [{name: http, containerPort: 8080}]
---
apiVersion: v1
kind: Service
metadata: {name: catalog-canary}
spec:
  selector: {app: catalog-canary}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: storefront}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: storefront}
spec:
  selector:
    matchLabels: {app: storefront}
  template:
    metadata:
      labels: {app: storefront}
      annotations: {kubectl.kubernetes.io/default-container: shop}
    spec:
      serviceAccountName: storefront
      containers:
        - name: shop
          image: local.test/shop:dev
          args: [storefront]
