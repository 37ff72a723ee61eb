#!/usr/bin/env bash
# Unpacks the packages away from the checkout, trains with each, and builds the examples against one.
set -euo pipefail
source=$1 build=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cpack --config "$build/CPackConfig.cmake" -B packages
prefixes=(tar installed)
if grep -q 'CPACK_GENERATOR .*DEB' "$build/CPackConfig.cmake"; then
  dpkg-deb --field packages/*.deb Depends | grep libyaml-cpp
  dpkg-deb --extract packages/*.deb deb
  prefixes+=(deb/usr)
fi
mkdir tar && tar -xf packages/*.tar.gz -C tar --strip-components=1
cmake --install "$build" --prefix installed >/dev/null

for prefix in "${prefixes[@]}"; do
  ldd "$prefix/bin/train" | grep -F "$(pwd -P)/$prefix/"
  "$prefix/bin/train" --config tiny.yaml --set train.steps=2 --set data.val_fraction=0
done

cp -r "$source/examples" outside
cmake -S outside -B outside/build -G Ninja -DCMAKE_PREFIX_PATH="$scratch/tar" -DCMAKE_CUDA_COMPILER=/none
cmake --build outside/build
ctest --test-dir outside/build --output-on-failure
