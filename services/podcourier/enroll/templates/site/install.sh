#!/bin/sh
# Installs and starts the edge agent of {{node}}. Run it again after any change to this folder.
set -eu
cd "$(dirname "$0")"
target=/etc/podcourier
image_user=65532

fail() { echo "install.sh: $1" >&2; exit "${2:-1}"; }

# By way of a rename, so that a running agent never reads half a file.
place() {
  install -m "$1" -o "$2" "$3" "$target/.new"
  mv "$target/.new" "$target/$3"
}

place_files() {
  [ "$(id -u)" = 0 ] || fail "this needs root. Run it with sudo."
  install -d -m 755 "$target"
  for file in {{public_files}}; do place 644 0 "$file"; done
  place 600 "$1" {{secret}}
}

with_systemd() {
  (PATH=/usr/local/bin:/usr/bin && command -v podcourier >/dev/null) ||
    fail "podcourier is not in /usr/local/bin or /usr/bin. Install it, and link it there."
  place_files 0
  install -m 644 podcourier-edge.service /etc/systemd/system/
  # A rootless runtime's socket is in a user's private folder, which root cannot enter without this capability.
  if grep -Eq '^[[:space:]]*(PODCOURIER_SOURCE|DOCKER_HOST|CONTAINER_HOST|XDG_RUNTIME_DIR)=.*/(run/user|home)/' local.env; then
    sed -i 's/^CapabilityBoundingSet=$/&CAP_DAC_OVERRIDE/' /etc/systemd/system/podcourier-edge.service
  fi
  systemctl daemon-reload
  systemctl enable podcourier-edge
  systemctl restart podcourier-edge
}

with_compose() {
  [ -S /var/run/docker.sock ] || fail "there is no /var/run/docker.sock. Start Docker."
  place_files "$image_user"
  place 644 0 compose.yaml
  cd "$target"
  socket=$(readlink -f /var/run/docker.sock)
  printf 'DOCKER_GID=%s\nDOCKER_SOCKET_FOLDER=%s\nDOCKER_SOCKET_NAME=%s\n' \
    "$(stat -c %g "$socket")" "${socket%/*}" "${socket##*/}" >.env
  if docker compose version >/dev/null 2>&1; then docker compose up -d; else docker-compose up -d; fi
}

with_k3s() {
  if command -v k3s >/dev/null; then kubectl() { k3s kubectl "$@"; }; fi
  running=$(kubectl -n podcourier-edge get deployment edge --ignore-not-found -o name)
  kubectl apply -f k3s.yaml
  kubectl -n podcourier-edge create configmap local --from-env-file=local.env --dry-run=client -o yaml |
    kubectl apply -f -
  [ -z "$running" ] || kubectl -n podcourier-edge rollout restart deployment edge
}
{{for_image}}
case ${1:-} in
  systemd | compose | k3s)
    [ -f {{secret}} ] || fail "there is no {{secret}} here. {{cure}}"
    "with_$1"
    ;;
  *) fail "say how this site runs it: install.sh systemd, compose or k3s." 2 ;;
esac
