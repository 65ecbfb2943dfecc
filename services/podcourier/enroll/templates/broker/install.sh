#!/bin/sh
# Gives these files to the system's Mosquitto, and restarts it. Run it as root, and again after any change.
set -eu
cd "$(dirname "$0")"

fail() { echo "install.sh: $1" >&2; exit 1; }

# Each site takes one open file, and systemd allows a service 1,024.
raise_open_files() {
  install -d -m 755 /etc/systemd/system/mosquitto.service.d
  # The name sorts first, so a limit that was set with `systemctl edit` wins.
  printf '[Service]\nLimitNOFILE=131072\n' >/etc/systemd/system/mosquitto.service.d/10-podcourier.conf
  systemctl daemon-reload
}

# An AppArmor profile, such as Ubuntu's, lets Mosquitto read only the folders that it lists.
allow_in_profile() {
  rule='{{folder}}/* r,'
  addition=/etc/apparmor.d/local/${1##*/}
  if ! grep -q "include.*<local/${1##*/}>" "$1"; then
    grep -qF "$rule" "$1" || echo "install.sh: if Mosquitto does not start, add '$rule' to $1, and reload it." >&2
    return
  fi
  install -d -m 755 /etc/apparmor.d/local
  grep -qsxF "$rule" "$addition" || printf '\n%s\n' "$rule" >>"$addition"
  if grep -qs mosquitto /sys/kernel/security/apparmor/profiles; then apparmor_parser --replace "$1"; fi
}

[ "$(id -u)" = 0 ] || fail "this needs root. Run it with sudo."
grep -qs '^include_dir /etc/mosquitto/conf.d' /etc/mosquitto/mosquitto.conf ||
  fail "/etc/mosquitto/mosquitto.conf must exist, with the line 'include_dir /etc/mosquitto/conf.d'. Install Mosquitto 2."

install -d -m 755 {{folder}} /etc/mosquitto/conf.d
install -m 600 -o mosquitto -g mosquitto ca.crt broker.crt broker.key crl.pem acl {{folder}}
install -m 644 installed.conf /etc/mosquitto/conf.d/podcourier.conf
raise_open_files
for profile in /etc/apparmor.d/mosquitto /etc/apparmor.d/usr.sbin.mosquitto; do
  [ ! -f "$profile" ] || allow_in_profile "$profile"
done
# A restart, unlike a reload, also ends a revoked site's open connection. No report is lost by it.
systemctl restart mosquitto
