# A cluster for the Dask operator that grows with the work. See docs/cluster.md.
# Replace the image with your own build of deploy/Dockerfile.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: geobatch
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
      containers:
        - name: scheduler
          image: registry.example.com/geobatch:0.1.0
          args: [dask, scheduler, --host, 0.0.0.0]
          env:
            # The operator asks the scheduler through this API which workers to add or retire.
            - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
              value: "['distributed.http.scheduler.api', 'distributed.http.health', 'distributed.http.scheduler.info', 'distributed.http.scheduler.json', 'distributed.http.statics']"
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
    service:
      # Never a LoadBalancer or NodePort: whoever reaches a scheduler can run code on its workers.
      type: ClusterIP
      selector:
        dask.org/cluster-name: geobatch
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 1
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
      containers:
        - name: worker
          image: registry.example.com/geobatch:0.1.0
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 4GiB]
          envFrom:
            - secretRef: {name: geobatch-storage}
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {memory: 4Gi}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: geobatch
spec:
  cluster: geobatch
  minimum: 1
  maximum: 50
---
# Only the cluster's own pods, its clients and the operator may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: geobatch
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: geobatch
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              dask.org/cluster-name: geobatch
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: geobatch-client
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
