# The edge agent of {{node}}, for k3s or any cluster with a default storage class. This file holds {{key}}.
apiVersion: v1
kind: Namespace
metadata:
  name: podcourier-edge
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: edge, namespace: podcourier-edge}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: podcourier-edge}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]{{log_rule}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: podcourier-edge}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podcourier-edge}
subjects:
  - {kind: ServiceAccount, name: edge, namespace: podcourier-edge}
---
apiVersion: v1
kind: Secret
metadata: {name: identity, namespace: podcourier-edge}
data:
  {{secret_data}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: enrolled, namespace: podcourier-edge}
data:
  {{variables}}
  PODCOURIER_SOURCE: kubernetes
  PODCOURIER_STATE_DIR: /var/lib/podcourier
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: state, namespace: podcourier-edge}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 256Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: edge, namespace: podcourier-edge}
spec:
  replicas: 1
  # Two agents must never share a name or a state folder.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: podcourier-edge}
  template:
    metadata:
      labels: {app.kubernetes.io/name: podcourier-edge}
    spec:
      serviceAccountName: edge
      # A Service's variables could be taken for flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: edge
          image: "{{image}}"
          imagePullPolicy: IfNotPresent
          args: [edge]
          workingDir: /etc/podcourier{{k3s_host_name}}
          envFrom:
            - configMapRef: {name: enrolled}
            - configMapRef: {name: local, optional: true}
          volumeMounts:
            - {name: identity, mountPath: /etc/podcourier, readOnly: true}
            - {name: state, mountPath: /var/lib/podcourier}
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: identity
          # Root owns a Secret's files, so the key is read through fsGroup.
          secret: {secretName: identity, defaultMode: 0440}
        - name: state
          persistentVolumeClaim: {claimName: state}
        - name: tmp
          emptyDir: {}
