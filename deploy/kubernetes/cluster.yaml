# Requires the Dask operator and three Secrets: see docs/deploy.md. Set both `image` fields.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: tsde
  namespace: tsde
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: tsde:0.1.0
          command:
            - dask
            - scheduler
            - --protocol=tls
            - --host=0.0.0.0
            - --port=8786
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          env:
            - {name: DASK_CONFIG, value: /etc/tsde/scheduler.yaml}
            # The scheduler must not obtain credentials, including the node's instance role.
            - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
          # Only a startup probe: the scheduler logs each probe as a failed TLS handshake.
          startupProbe:
            tcpSocket: {port: tcp-comm}
            periodSeconds: 2
            failureThreshold: 60
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: tls, mountPath: /etc/tsde, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: tsde-scheduler-tls, defaultMode: 288} # r--r-----
        - {name: scratch, emptyDir: {}}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: tsde
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
  worker:
    replicas: 1
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: *pod-security
      containers:
        - name: worker
          image: tsde:0.1.0
          command:
            - dask
            - worker
            # Explicit, because the address that the operator injects uses tcp://.
            - tls://tsde-scheduler:8786
            # The operator removes a retired worker's Deployment by this name.
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=4
            # Equal to limits.memory. Dask's default scales that by threads / node cores.
            - --memory-limit=5GiB
            - --interface=eth0
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          env:
            - {name: DASK_CONFIG, value: /etc/tsde/worker.yaml}
          envFrom:
            - secretRef: {name: tsde-s3}
          resources:
            requests: {cpu: "4", memory: 5Gi}
            limits: {memory: 5Gi}
          securityContext: *container-security
          volumeMounts: *mounts
      volumes:
        - name: tls
          secret: {secretName: tsde-worker-tls, defaultMode: 288}
        - {name: scratch, emptyDir: {}}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: tsde
  namespace: tsde
spec:
  cluster: tsde
  # Job state records are written through a worker, because only workers have credentials.
  minimum: 1
  maximum: 20
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tsde-members
  namespace: tsde
spec:
  podSelector: &members
    matchLabels: {dask.org/cluster-name: tsde}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *members
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tsde-clients
  namespace: tsde
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: tsde, dask.org/component: scheduler}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {tsde-client: "true"}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports:
        - {port: 8786, protocol: TCP}
