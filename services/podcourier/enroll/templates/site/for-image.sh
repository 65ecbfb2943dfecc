
# Each box joins under its own host name, so UNIT starts only once that differs from this machine's.
hold_back() {
  uname -n >"$target/image-builder"
  install -D -m 644 not-on-the-builder.conf "/etc/systemd/system/$1.service.d/not-on-the-builder.conf"
}

# It starts nothing, and needs no running systemd, Docker or k3s.
prepare_image() {
  for state in /var/lib/podcourier/* /var/lib/docker/volumes/podcourier-edge_state \
    /var/lib/rancher/k3s/storage/*_podcourier-edge_state; do
    [ ! -e "$state" ] || fail "an agent has run here, and every box would be its copy. Stop it, and remove $state."
  done
  if [ "$1" = systemd ]; then
    systemctl() { [ "$1" != enable ] || command systemctl "$@"; }
    with_systemd
    hold_back podcourier-edge
  else
    [ "$(id -u)" = 0 ] || fail "this needs root. Run it with sudo."
    install -d -m 755 "$target"
    install -d -m 700 "$target/installer"
    cp -R ./. "$target/installer"
    (umask 022 && sed "s/KIND/$1/" podcourier-edge-setup.service >/etc/systemd/system/podcourier-edge-setup.service)
    hold_back podcourier-edge-setup
    systemctl enable podcourier-edge-setup
  fi
  echo "The agent starts when a machine boots with another host name than $(uname -n)."
}

case "$*" in
  "systemd --for-image" | "compose --for-image" | "k3s --for-image")
    [ -f {{secret}} ] || fail "there is no {{secret}} here. {{cure}}"
    prepare_image "$1"
    exit
    ;;
  systemd | compose | k3s) rm -f /etc/systemd/system/podcourier-edge.service.d/not-on-the-builder.conf 2>/dev/null || true ;;
  *) fail "say how this box runs it: install.sh systemd, compose or k3s. In an image, add --for-image." 2 ;;
esac
