#!/bin/sh
# Install the servers that the tests start, from conda-forge and without root.
# Exits 1, and says how to get them, if any is still missing.
set -eu

tools=${PODCOURIER_TEST_TOOLS:-$HOME/.cache/podcourier/tools}
wanted='mosquitto=2 postgresql=18 etcd=3 kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-node=1.34 docker-compose=5 prometheus=2'

missing() {
  for package in $wanted; do
    set -- "$tools/conda-meta/${package%=*}-${package#*=}".*.json
    [ -f "$1" ] || printf '%s ' "$package"
  done
}

install() {
  if [ -d "$tools/conda-meta" ]; then verb=install; else verb=create; fi
  "$conda" "$verb" --yes --quiet --prefix "$tools" --override-channels --channel conda-forge "$@" >/dev/null
}

[ -n "$(missing)" ] || exit 0

if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
  echo "Cannot install the test servers: none of micromamba, mamba and conda is on PATH." >&2
  echo "Install one and run \`make tools\`, or use your system's packages: see docs/development/contributing.md." >&2
  exit 1
fi

echo "Installing into $tools: $(missing)"
# Not every platform has every package, and one that is lacking must not keep the others out.
install $(missing) || for package in $(missing); do install "$package" || true; done

if [ -n "$(missing)" ]; then
  echo "Could not install from conda-forge: $(missing)" >&2
  echo "Use your system's packages for those: see docs/development/contributing.md." >&2
  exit 1
fi
