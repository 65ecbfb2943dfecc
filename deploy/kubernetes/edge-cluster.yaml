# One agent for a site's whole cluster. Apply it at the site, and make its settings:
#
#   kubectl -n podcourier-edge create secret generic podcourier-edge \
#     --from-literal PODCOURIER_NODE=shop-17 --from-literal PODCOURIER_BROKER=mqtts://broker.example.com
#   kubectl -n podcourier-edge create secret generic podcourier-edge-tls \
#     --from-file ca.crt --from-file site.crt --from-file site.key
apiVersion: v1
kind: Namespace
metadata:
  name: podcourier-edge
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podcourier-edge
  namespace: podcourier-edge
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podcourier-edge
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podcourier-edge
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podcourier-edge}
subjects:
  - {kind: ServiceAccount, name: podcourier-edge, namespace: podcourier-edge}
---
# The outbox: it must outlive the pod, or changes made offline are lost with it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: podcourier-edge
  namespace: podcourier-edge
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 256Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podcourier-edge
  namespace: podcourier-edge
spec:
  replicas: 1
  strategy: {type: Recreate} # Two agents cannot share a state folder.
  selector:
    matchLabels: {app.kubernetes.io/name: podcourier-edge}
  template:
    metadata:
      labels: {app.kubernetes.io/name: podcourier-edge}
    spec:
      serviceAccountName: podcourier-edge
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: edge
          image: podcourier:local
          args:
            - edge
            - --source=kubernetes
            - --state-dir=/var/lib/podcourier
            - --ca-file=/etc/podcourier/ca.crt
            - --cert-file=/etc/podcourier/site.crt
            - --key-file=/etc/podcourier/site.key
          envFrom:
            - secretRef: {name: podcourier-edge}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/podcourier}
            - {name: tls, mountPath: /etc/podcourier, readOnly: true}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: podcourier-edge}
        - name: tls
          secret: {secretName: podcourier-edge-tls}
