# A profile cannot change another service's flags, so the cloud looks for the kubeconfig that `kubernetes` writes.
set -eu
kubeconfig=/kubernetes/kubeconfig
client=/kubernetes/kubelet-client.crt

if [ -f $kubeconfig ]; then
  set -- --kubeconfig $kubeconfig --context inside-compose --create-nodes "$@"
fi
if [ -f $client ]; then
  set -- --serve-logs 0.0.0.0:10250 --serve-logs-address cloud --serve-logs-client-ca-file $client "$@"
fi
exec podcourier cloud "$@"
