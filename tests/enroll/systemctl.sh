#!/bin/sh
# Stands in for systemctl on a lab host, which has no systemd: it runs a unit's ExecStart with the unit's folders,
# variables and capabilities, and none of its other settings.
set -eu
case $1 in restart | stop) ;; *) exit 0 ;; esac

unit=/etc/systemd/system/$2.service
[ -f "$unit" ] || unit=/lib/systemd/system/$2.service
setting() { sed -n "s/^$1=//p" "$unit"; }

if [ -f "/run/$2.unit" ]; then
  kill "$(cat "/run/$2.unit")"
  rm "/run/$2.unit"
  flock "/run/$2.running" true
fi
[ "$1" = restart ] || exit 0

cd "/$(setting WorkingDirectory)"
mkdir -p "/var/lib/$(setting StateDirectory)"
set -a
eval "$(setting Environment)"
for file in $(setting EnvironmentFile); do . "$file"; done
limits=
if grep -q ^CapabilityBoundingSet= "$unit"; then
  limits="setpriv --bounding-set=-all$(setting CapabilityBoundingSet | sed 's/CAP_/,+/' | tr A-Z a-z) --no-new-privs"
fi
setsid flock --no-fork "/run/$2.running" $limits $(setting ExecStart) </dev/null >>"/var/log/$2.unit" 2>&1 &
echo $! >"/run/$2.unit"
