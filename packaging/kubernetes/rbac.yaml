# The identity under which nodes coordinate their repairs. kubelet's own may not touch these Leases.
apiVersion: v1
kind: Namespace
metadata:
  name: nodemend
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodemend
  namespace: nodemend
automountServiceAccountToken: false
---
# Deleting this Secret revokes the token.
apiVersion: v1
kind: Secret
metadata:
  name: nodemend
  namespace: nodemend
  annotations:
    kubernetes.io/service-account.name: nodemend
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodemend
  namespace: nodemend
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodemend
  namespace: nodemend
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodemend}
subjects:
- {kind: ServiceAccount, name: nodemend, namespace: nodemend}
---
# To see whether a node is cordoned, paused or being updated.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend
rules:
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemend
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodemend}
subjects:
- {kind: ServiceAccount, name: nodemend, namespace: nodemend}
