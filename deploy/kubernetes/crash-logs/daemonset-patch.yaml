# A patch that turns on --crash-logs in edge-daemonset.yaml. See docs/guides/crash-logs.md.
#
#   kubectl -n podcourier-nodes patch daemonset podcourier-edge --patch-file daemonset-patch.yaml
spec:
  template:
    spec:
      containers:
        - name: edge
          env:
            - {name: PODCOURIER_CRASH_LOGS, value: "true"}
          volumeMounts:
            # The runtime names each log by its path on the host, so the mount has the same one.
            - {name: logs, mountPath: /var/log/pods, readOnly: true}
      volumes:
        - name: logs
          hostPath: {path: /var/log/pods, type: Directory}
