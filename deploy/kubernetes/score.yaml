# Score /data/slides on the standing cluster. If the pod is lost, the next one resumes.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: ki67dask-score-
spec:
  backoffLimit: 3
  podFailurePolicy:
    rules:
      # A wrong command would only fail again.
      - { action: FailJob, onExitCodes: { operator: In, values: [2] } }
  template:
    metadata:
      labels:
        ki67dask/client: "true"
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: client
          image: registry.example.org/ki67dask:cpu
          command:
            - ki67dask
            - score
            - /data/slides
            - --out=/data/results
            - --scheduler=tls://ki67dask-scheduler:8786
            - --timeout=900
            - --tls-ca-file=/etc/ki67dask/tls.crt
            - --tls-cert=/etc/ki67dask/tls.crt
            - --tls-key=/etc/ki67dask/tls.key
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: keys, mountPath: /etc/ki67dask, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - { name: keys, secret: { secretName: ki67dask-keys } }
        - { name: data, persistentVolumeClaim: { claimName: slides } }
