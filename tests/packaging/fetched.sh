#!/usr/bin/env bash
# Builds and runs a project that fetches the last commit by its git URL. It is also the test of a
# build without CUDA or MPI, which keeps it short.
set -euo pipefail
source=$1
commit=$(git -C "$source" rev-parse HEAD) || exit 77 # skipped: not a git checkout
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cp "$source/examples/train_transformer.cpp" main.cpp
cat >CMakeLists.txt <<CMAKE
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)
include(FetchContent)
FetchContent_Declare(halfstep GIT_REPOSITORY "file://$source" GIT_TAG $commit)
FetchContent_MakeAvailable(halfstep)
add_executable(outside main.cpp)
target_link_libraries(outside PRIVATE halfstep::halfstep)
CMAKE
cmake -B build -G Ninja -DHALFSTEP_CUDA=OFF -DHALFSTEP_MPI=OFF -DHALFSTEP_WERROR=ON
# With no build type, it is optimized all the same. Only the kernels need that for this test.
ninja -C build -t commands | grep 'unity_ops_cxx\.cxx$' | grep -q -- ' -O3 '
cmake -B build -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-DNDEBUG -DHALFSTEP_CPU_FLAGS=-O2
cmake --build build --parallel "$(nproc)"
build/outside
if OMPI_COMM_WORLD_SIZE=2 build/outside 2>refusal; then exit 1; fi
grep 'built without MPI' refusal
