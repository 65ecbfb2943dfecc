# An agent on each Node labelled podcourier/edge=true, named after it. It reads the container runtime, so it
# goes on while the kubelet cannot reach its API server, and it needs no permission there.
#
# Each machine keeps its own ca.crt, site.crt and site.key in /etc/podcourier, owned by root. Make the settings:
#
#   kubectl -n podcourier-nodes create configmap podcourier-edge \
#     --from-literal PODCOURIER_BROKER=mqtts://broker.example.com
apiVersion: v1
kind: Namespace
metadata:
  name: podcourier-nodes
  labels:
    pod-security.kubernetes.io/enforce: privileged # For the host paths.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podcourier-edge
  namespace: podcourier-nodes
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: podcourier-edge}
  template:
    metadata:
      labels: {app.kubernetes.io/name: podcourier-edge}
    spec:
      # The Nodes that podcourier creates have no OS label, and so get no agent.
      nodeSelector: {podcourier/edge: "true", kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true # The cluster's DNS may be unreachable while the site's link is down.
      securityContext:
        runAsUser: 0 # The runtime's socket is root's.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: edge
          image: podcourier:local
          args:
            - edge
            - --source=cri:/run/cri/containerd.sock
            - --state-dir=/var/lib/podcourier
            - --ca-file=/etc/podcourier/ca.crt
            - --cert-file=/etc/podcourier/site.crt
            - --key-file=/etc/podcourier/site.key
          env:
            - name: PODCOURIER_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          envFrom:
            - configMapRef: {name: podcourier-edge}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: runtime, mountPath: /run/cri, readOnly: true}
            - {name: state, mountPath: /var/lib/podcourier}
            - {name: tls, mountPath: /etc/podcourier, readOnly: true}
      volumes:
        # Mount the folder: the runtime makes a new socket when it restarts. On k3s: /run/k3s/containerd.
        - name: runtime
          hostPath: {path: /run/containerd, type: Directory}
        - name: state
          hostPath: {path: /var/lib/podcourier, type: DirectoryOrCreate}
        - name: tls
          hostPath: {path: /etc/podcourier, type: Directory}
