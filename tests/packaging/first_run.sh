#!/usr/bin/env bash
# tools/run on other people's machines. The toolkits, the GPUs and apt are stand-ins, and the project
# is one that makes the real choice of CUDA and compiles nothing.
set -euo pipefail
source=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

stand_in() {
  mkdir -p "$(dirname "$1")"
  printf '#!/usr/bin/env bash\n%s\n' "$2" >"$1"
  chmod +x "$1"
}

# toolkit FOLDER VERSION ARCHITECTURE...
toolkit() {
  stand_in "$1/nvcc" "case \$1 in
    --version) echo 'Cuda compilation tools, release $2, V$2.1' ;;
    --list-gpu-arch) printf 'compute_%s\n' ${*:3} ;;
  esac"
}
cuda_11_8() { toolkit "$1" 11.8 50 60 70 75 80 86 89 90; }
cuda_12_6() { toolkit "$1" 12.6 50 60 70 75 80 86 89 90; }
cuda_12_8() { toolkit "$1" 12.8 50 60 70 75 80 86 89 90 100 120; }
cuda_13() { toolkit "$1" 13.0 75 80 86 89 90 100 103 120 121; }

gpus() { stand_in bin/nvidia-smi "printf '%s\n' $*"; }
user_in_groups() { stand_in bin/id "if [[ \$1 == -u ]]; then echo 1000; else echo $*; fi"; }

# Its user has no sudo, and it has every package but those in the file `lacks`.
new_machine() {
  echo "$1"
  cd "$(mktemp -d -p "$scratch")"
  mkdir bin tools
  cp "$source"/tools/{run,dependencies.sh} tools
  for program in bash cat cmake dirname env flock grep head ls mkdir nproc paste rm sed sh sort uname; do
    ln -s "$(command -v "$program")" bin
  done
  ln -s "$(command -v ninja || command -v make)" bin
  ln -s "$source/cmake" cmake
  cat >CMakeLists.txt <<'CMAKE'
cmake_minimum_required(VERSION 3.22)
project(stand_in NONE)
include(cmake/cuda_choice.cmake)
file(STRINGS lacks lacks)
if("libicu-dev" IN_LIST lacks AND NOT CMAKE_PREFIX_PATH)
  message(FATAL_ERROR "no ICU")
endif()
message(STATUS "configured for [${HALFSTEP_ARCHITECTURES}], ignoring [${CMAKE_IGNORE_PATH}]")
add_custom_target(halfstep_cli)
add_custom_target(halfstep_train)
CMAKE
  : >lacks
  user_in_groups users
  stand_in bin/mpicxx true
  stand_in bin/pkg-config true
  # shellcheck disable=SC2016
  stand_in bin/dpkg-query 'printf "%s\n" "${@:3}" | grep -vxFf lacks | sed "s/^/installed /"'
  stand_in bin/apt-get 'echo "apt-get $*"'
}

run() { env -i "PATH=$PWD/bin" "CUDA_HOME=$PWD/cuda" "$@" tools/run build >said 2>&1; }
fail() {
  cat said
  echo "FAILED: $*"
  exit 1
}
works() { run "$@" || fail "tools/run should have worked"; }
stops() { if run "$@"; then fail "tools/run should have stopped"; fi; }
says() { tr -s ' \n' ' ' <said | grep -qE -- "$1" || fail "it should have said: $1"; }
does_not_say() { if grep -qE -- "$1" said; then fail "it should not have said: $1"; fi; }

new_machine "A toolkit that is too old gives a CPU build, until a later one is installed"
gpus 8.6
cuda_11_8 bin
works
says 'configured for \[\].*CPU only, because .*CUDA 11.8, which is too old. Install CUDA 12.5 or later'
works
says 'CPU only, because'
does_not_say 'configured for'
stops HALFSTEP_CMAKE_ARGS=-DHALFSTEP_CUDA=ON
says 'HALFSTEP_CUDA is ON, but .*CUDA 11.8'
works
cuda_12_6 cuda/bin
works
says 'configured for \[86\]'
works
does_not_say 'configured for|Halfstep:'

new_machine "A first toolkit is noticed, and stays in use when it leaves the PATH"
gpus 7.5
works
says 'CPU only, because no CUDA toolkit was found'
cuda_13 module
works "PATH=$PWD/module:$PWD/bin"
says 'configured for \[75\]'
works
does_not_say 'configured for|CPU only'

new_machine "No toolkit makes a GPU from before Turing usable"
gpus 7.0
for install in cuda_13 cuda_12_6; do
  $install bin
  works
  says 'CPU only, because a GPU of compute capability 7.0 is too old.*Use one of 7.5'
done
gpus 9.0 6.1 8.9 9.0
works
says 'configured for \[89;90\]'

new_machine "Blackwell needs CUDA 12.8, and later GPUs a later one"
for capability in 10.0 12.0; do
  gpus $capability
  cuda_12_6 bin
  works
  says "CPU only, because .*CUDA 12.6, which cannot compile for compute capability $capability. Install CUDA 12.8"
  cuda_12_8 bin
  works
  says "configured for \[${capability/./}\]"
done
gpus 12.1
works
says 'CPU only, because .*compute capability 12.1. Install a later CUDA toolkit'

new_machine "A login node says what it builds for, and keeps to the GPUs that were named or seen"
cuda_13 bin
works
says 'runs on compute capability 8.0 \(A100\), 8.6 .* must first compile it for 9.0 .* does not run on 7.5'
says 'this machine has no GPU'
for named in 9.0 sm_90 90; do
  works "HALFSTEP_CMAKE_ARGS=-DHALFSTEP_CUDA_ARCH=$named"
  says 'configured for \[90\].*runs on compute capability 9.0 \(H100\) the driver'
done
works
says 'configured for \[90\]'
gpus 7.5
works
rm bin/nvidia-smi
works
does_not_say 'configured for'
works HALFSTEP_CMAKE_ARGS=-DHALFSTEP_CUDA=OFF
says 'configured for \[\]'
works
says 'configured for \[75\]'

new_machine "Without root, only a package that the build needs stops it"
stand_in bin/sudo 'exit 1'
printf '%s\n' libdnnl-dev libgtest-dev >lacks
works
says 'going on without these packages: libgtest-dev libdnnl-dev'
does_not_say 'apt-get'
: >lacks
works
says 'configured for'
echo libicu-dev >lacks
stops
says 'without these packages: libicu-dev.*conda env create'

new_machine "With sudo, what is missing is installed, and an optional package may fail"
user_in_groups users sudo
stand_in bin/sudo '"$@"'
printf '%s\n' libdnnl-dev libicu-dev >lacks
stand_in bin/apt-get '[[ $* != *libdnnl-dev* ]] || exit 100; [[ $* != *libicu-dev* ]] || echo libdnnl-dev >lacks'
works
says 'installing with apt: libicu-dev libdnnl-dev.*installing with apt: libicu-dev.*configured for'
works
does_not_say 'installing'

new_machine "A conda environment is used if it has a compiler, and is kept out of the build otherwise"
mkdir -p conda/conda-meta
active=("CONDA_PREFIX=$PWD/conda" "PATH=$PWD/conda/bin:$PWD/bin")
works "${active[@]}"
says "ignoring \[$PWD/conda;"
echo libicu-dev >lacks
stand_in conda/bin/c++ true
works "${active[@]}"
says 'ignoring \[\]'
does_not_say 'apt|packages'
stops
says "conda activate $PWD/conda"
