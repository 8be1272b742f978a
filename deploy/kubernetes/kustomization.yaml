# A standing cluster of fixed size. Needs the Dask operator, and a ReadWriteMany claim `slides`.
#
#   deploy/make-keys.sh deploy/kubernetes/keys
#   kubectl apply -k deploy/kubernetes
#   kubectl create -f deploy/kubernetes/score.yaml
#   kubectl delete -k deploy/kubernetes
#
# Put your own image in cluster.yaml, gpu-workers.yaml and score.yaml first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - network-policy.yaml
  - cluster.yaml
  - gpu-workers.yaml
secretGenerator:
  - name: ki67dask-keys
    type: kubernetes.io/tls
    files: [keys/tls.crt, keys/tls.key]
generatorOptions:
  disableNameSuffixHash: true
