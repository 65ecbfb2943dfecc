# The forwarder's service account, and all that it may do. `forget` needs no more.
apiVersion: v1
kind: Namespace
metadata:
  name: podcourier-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podcourier-cloud
  namespace: podcourier-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podcourier-cloud
rules:
  # Without --create-nodes, leave out create.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, create, patch, delete]
  # Not a Role in the mirrors' namespace: that would be deleted with the namespace.
  # guardrails.yaml confines these writes to mirrors and to labelled Nodes.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podcourier-cloud
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podcourier-cloud}
subjects:
  - {kind: ServiceAccount, name: podcourier-cloud, namespace: podcourier-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podcourier-cloud
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podcourier-cloud
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podcourier-cloud}
subjects:
  - {kind: ServiceAccount, name: podcourier-cloud, namespace: podcourier-system}
