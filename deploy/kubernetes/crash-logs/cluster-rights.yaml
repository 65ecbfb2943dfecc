# Lets the agent of edge-cluster.yaml read containers' logs, for --crash-logs. See docs/guides/crash-logs.md.
#
#   kubectl apply -f cluster-rights.yaml
#   kubectl -n podcourier-edge set env deployment/podcourier-edge PODCOURIER_CRASH_LOGS=true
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
