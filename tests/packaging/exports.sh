#!/usr/bin/env bash
# Fails if a library exports a name that no public header declares.
set -euo pipefail
source=$1
declared=$(cat "$source"/include/halfstep/*.h | grep -vE '^ *(friend |//|(class|struct) \w+;)' | grep -oE '\w+' | sort -u)
for library in "${@:2}"; do
  # Every part of each qualified name, such as hs, Tensor and zeros.
  exported=$(nm --dynamic --defined-only --demangle --format=just-symbols "$library" |
    sed -E 's/^(typeinfo|vtable).* for //; s/(\[abi|\().*//' | grep -oE '\w+' | sort -u)
  [[ -n $exported ]]
  if comm -23 <(echo "$exported") <(echo "$declared") | grep .; then
    echo "$library exports the names above, which no public header declares" >&2
    exit 1
  fi
done
