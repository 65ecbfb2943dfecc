# A patch for cloud.yaml's Deployment, with which `kubectl logs` shows a mirror's newest crash. The API server
# cannot resolve a Service's name, so the Nodes get its IP address:
#
#   kubectl -n podcourier-system create configmap podcourier-logs --from-literal \
#     address="$(kubectl -n podcourier-system get service podcourier-cloud -o jsonpath='{.spec.clusterIP}')"
#   kubectl -n podcourier-system patch deployment podcourier-cloud --patch-file serve-logs.yaml
spec:
  template:
    spec:
      containers:
        - name: cloud
          ports:
            - {name: logs, containerPort: 10250}
          env:
            - {name: PODCOURIER_SERVE_LOGS, value: "0.0.0.0:10250"}
            - name: PODCOURIER_SERVE_LOGS_ADDRESS
              valueFrom:
                configMapKeyRef: {name: podcourier-logs, key: address}
            # The cluster's CA, which under kubeadm signs the API server's client certificate, and every kubelet's.
            # To admit the API server alone, add its certificate to podcourier-cloud-tls and name that file.
            - name: PODCOURIER_SERVE_LOGS_CLIENT_CA_FILE
              value: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
