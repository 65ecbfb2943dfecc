# The cloud side, forwarding to the cluster that it runs in. Apply rbac.yaml first, and make its settings:
#
#   kubectl -n podcourier-system create secret generic podcourier-cloud \
#     --from-literal PODCOURIER_BROKER=mqtts://broker.example.com \
#     --from-literal PODCOURIER_DB=postgres://podcourier:PASSWORD@db/podcourier \
#     --from-literal PODCOURIER_HTTP_TOKEN="$(openssl rand -hex 16)" \
#     --from-literal PODCOURIER_CREATE_NODES=true
#   kubectl -n podcourier-system create secret generic podcourier-cloud-tls \
#     --from-file ca.crt=CA --from-file tls.crt=CERTIFICATE --from-file tls.key=KEY
#
# serve-logs.yaml adds `kubectl logs`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podcourier-cloud
  namespace: podcourier-system
spec:
  replicas: 2 # Both ingest; one at a time forwards.
  selector:
    matchLabels: {app.kubernetes.io/name: podcourier-cloud}
  template:
    metadata:
      labels: {app.kubernetes.io/name: podcourier-cloud}
    spec:
      serviceAccountName: podcourier-cloud
      enableServiceLinks: false # Services' variables would start with PODCOURIER_, like our settings.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cloud
          image: podcourier:local
          args:
            - cloud
            - --in-cluster
            - --group=main
            - --http=0.0.0.0:8080
            - --ca-file=/etc/podcourier/ca.crt
            - --cert-file=/etc/podcourier/tls.crt
            - --key-file=/etc/podcourier/tls.key
          envFrom:
            - secretRef: {name: podcourier-cloud}
          ports:
            - {name: http, containerPort: 8080}
          # Not /healthz: restarting the pod cannot fix an outage of the broker or the database.
          livenessProbe:
            tcpSocket: {port: http}
            initialDelaySeconds: 30
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/podcourier, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: podcourier-cloud-tls}
---
apiVersion: v1
kind: Service
metadata:
  name: podcourier-cloud
  namespace: podcourier-system
spec:
  selector: {app.kubernetes.io/name: podcourier-cloud}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: logs, port: 10250, targetPort: logs} # It has endpoints only with serve-logs.yaml.
