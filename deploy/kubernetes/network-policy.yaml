# The cluster's pods accept one another, and labelled clients on the scheduler's port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ki67dask
spec:
  podSelector:
    matchLabels: { dask.org/cluster-name: ki67dask }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { dask.org/cluster-name: ki67dask }
    - from:
        - podSelector:
            matchLabels: { ki67dask/client: "true" }
      ports:
        - { protocol: TCP, port: 8786 }
