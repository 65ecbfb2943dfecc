# A profile cannot change another service's flags, so the cloud looks for the kubeconfig that `kubernetes` writes.
set -eu
kubeconfig=/kubernetes/kubeconfig

if [ -f $kubeconfig ]; then
  set -- --kubeconfig $kubeconfig --context inside-compose --create-nodes "$@"
fi
exec podcourier cloud "$@"
