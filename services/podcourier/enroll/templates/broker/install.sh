#!/bin/sh
# Gives these files to the system's Mosquitto, and restarts it. Run it as root, and again after any change.
set -eu
cd "$(dirname "$0")"

fail() { echo "install.sh: $1" >&2; exit 1; }

[ "$(id -u)" = 0 ] || fail "this needs root. Run it with sudo."
grep -qs '^include_dir /etc/mosquitto/conf.d' /etc/mosquitto/mosquitto.conf ||
  fail "/etc/mosquitto/mosquitto.conf must exist, with the line 'include_dir /etc/mosquitto/conf.d'. Install Mosquitto 2."

install -d -m 755 {{folder}} /etc/mosquitto/conf.d
install -m 600 -o mosquitto -g mosquitto ca.crt broker.crt broker.key crl.pem acl {{folder}}
install -m 644 installed.conf /etc/mosquitto/conf.d/podcourier.conf
# A restart, unlike a reload, also ends a revoked site's open connection. No report is lost by it.
systemctl restart mosquitto
