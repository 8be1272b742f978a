# The scheduler and the CPU workers. The service is internal, and carries only mutual TLS.
# For the dashboard, whose address the client prints: kubectl port-forward deployment/ki67dask-scheduler 8787
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: ki67dask
spec:
  scheduler:
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: ki67dask
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, protocol: TCP, port: 8786 }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: scheduler
          image: registry.example.org/ki67dask:cpu
          command:
            - dask
            - scheduler
            - --protocol=tls
            - --host=0.0.0.0
            - --dashboard-address=127.0.0.1:8787
            - --preload=ki67dask.cluster.dashboard
            - --tls-ca-file=/etc/ki67dask/tls.crt
            - --tls-cert=/etc/ki67dask/tls.crt
            - --tls-key=/etc/ki67dask/tls.key
          ports:
            - { name: tcp-comm, containerPort: 8786 }
          startupProbe: { tcpSocket: { port: tcp-comm }, periodSeconds: 2, failureThreshold: 150 }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: keys, mountPath: /etc/ki67dask, readOnly: true }
      volumes:
        - { name: keys, secret: { secretName: ki67dask-keys } }
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: registry.example.org/ki67dask:cpu
          command:
            - dask
            - worker
            - tls://ki67dask-scheduler:8786
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=1
            - --memory-limit=0
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
            - --nworkers=4
            - --tls-ca-file=/etc/ki67dask/tls.crt
            - --tls-cert=/etc/ki67dask/tls.crt
            - --tls-key=/etc/ki67dask/tls.key
          resources:
            requests: { cpu: "4", memory: 5376Mi }
            limits: { memory: 5376Mi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: keys, mountPath: /etc/ki67dask, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - { name: keys, secret: { secretName: ki67dask-keys } }
        - { name: data, persistentVolumeClaim: { claimName: slides } }
