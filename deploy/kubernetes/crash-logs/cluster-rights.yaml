# Lets the agent of edge-cluster.yaml read containers' logs, for --crash-logs. See docs/guides/crash-logs.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podcourier-edge-logs
rules:
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podcourier-edge-logs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podcourier-edge-logs}
subjects:
  - {kind: ServiceAccount, name: podcourier-edge, namespace: podcourier-edge}
