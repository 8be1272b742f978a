# What `ki67dask score --cluster` needs in its namespace. Bind it to whoever runs the command.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ki67dask
rules:
  - { apiGroups: [kubernetes.dask.org], resources: [daskjobs], verbs: [create, delete] }
  - { apiGroups: [kubernetes.dask.org], resources: [daskclusters], verbs: [list] }
  - { apiGroups: [kubernetes.dask.org], resources: [daskworkergroups], verbs: [create, delete, list] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create] }
  - { apiGroups: [""], resources: [secrets], verbs: [create] }
  - { apiGroups: [""], resources: [pods], verbs: [list] }
  - { apiGroups: [""], resources: [pods/portforward], verbs: [create, get] }
