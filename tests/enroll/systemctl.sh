#!/bin/sh
# Stands in for systemctl on a lab host, which has no systemd: it runs a unit's ExecStart with the unit's folders,
# user, variables and capabilities, after its drop-ins' ExecStartPre. It applies none of the other settings.
set -eu
enabled=/etc/systemd/system/multi-user.target.wants
case "$1 ${2:-}" in
  "enable --now") "$0" enable "$3" && exec "$0" restart "$3" ;;
  enable*) mkdir -p $enabled && exec ln -sf "../$2.service" $enabled ;;
  disable*) exec rm "$enabled/$2.service" ;;
  restart* | stop*) ;;
  *) exit 0 ;;
esac

unit=/etc/systemd/system/$2.service
[ -f "$unit" ] || unit=/lib/systemd/system/$2.service
setting() { sed -n "s/^$1=//p" "$unit"; }

if [ -f "/run/$2.unit" ]; then
  kill "$(cat "/run/$2.unit")" || true
  rm "/run/$2.unit"
  flock "/run/$2.running" true
fi
[ "$1" = restart ] || exit 0

eval "$(grep -hs ^ExecStartPre= "/etc/systemd/system/$2.service.d/"*.conf | cut -d= -f2-)"
cd "/$(setting WorkingDirectory)"
mkdir -p "/var/lib/$(setting StateDirectory)"
set -a
eval "$(setting Environment)"
for file in $(setting EnvironmentFile); do
  case $file in -*) [ ! -f "${file#-}" ] || . "${file#-}" ;; *) . "$file" ;; esac
done
limits=
if [ "$(setting User)" = podcourier ]; then
  chown podcourier: "/var/lib/$(setting StateDirectory)"
  limits="runuser -u podcourier --"
elif grep -q ^CapabilityBoundingSet= "$unit"; then
  limits="setpriv --bounding-set=-all$(setting CapabilityBoundingSet | sed 's/ *CAP_/,+/g' | tr A-Z a-z) --no-new-privs"
fi
touch "/var/log/$2.unit"
eval "setsid flock --no-fork /run/$2.running $limits $(setting ExecStart) </dev/null >>/var/log/$2.unit 2>&1 &"
echo $! >"/run/$2.unit"
