# Workers that run the network. Take this file out of kustomization.yaml if there is no GPU.
apiVersion: kubernetes.dask.org/v1
kind: DaskWorkerGroup
metadata:
  name: ki67dask-gpu
spec:
  cluster: ki67dask
  worker:
    replicas: 1
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists }
      containers:
        - name: worker
          image: registry.example.org/ki67dask:gpu
          command:
            - dask
            - worker
            - tls://ki67dask-scheduler:8786
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=8 # to decode tiles, so that the GPU need not wait
            - --memory-limit=0
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
            - --resources=GPU=1
            - --tls-ca-file=/etc/ki67dask/tls.crt
            - --tls-cert=/etc/ki67dask/tls.crt
            - --tls-key=/etc/ki67dask/tls.key
          resources:
            requests: { cpu: "8", memory: 8448Mi }
            limits: { memory: 8448Mi, nvidia.com/gpu: "1" }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: keys, mountPath: /etc/ki67dask, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - { name: keys, secret: { secretName: ki67dask-keys } }
        - { name: data, persistentVolumeClaim: { claimName: slides } }
