#!/bin/sh
# Print the first Python on PATH that is new enough for podcourier; print nothing if there is none.
for python in python3 python python3.15 python3.14 python3.13 python3.12 python3.11; do
  if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    echo "$python"
    break
  fi
done
