# shellcheck shell=bash
# What a build needs, and how it is installed. Sourced by the other scripts here.

# shellcheck disable=SC2034
BUILD_PACKAGES=(
  g++ cmake ninja-build pkg-config git file dpkg-dev python3-pip
  libeigen3-dev libdnnl-dev libyaml-cpp-dev libspdlog-dev libfmt-dev libcli11-dev nlohmann-json3-dev
  libicu-dev libonig-dev libarchive-dev libmagic-dev libcsv-dev
  libxxhash-dev libprotozero-dev libisal-dev libgtest-dev libgmock-dev
)
MPI_PACKAGES=(libopenmpi-dev openmpi-bin)
LLVM=22
CUDNN_VERSION=9.19.0.56
NCCL_VERSION=2.28.9
HF_VERSION=2.9.0

say() { echo "halfstep: $*" >&2; }

install_packages() {
  if ! command -v apt-get >/dev/null; then
    say "without apt, install the equivalents of these yourself: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  say "installing with apt: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

has_mpi() { mpicxx -E -x c++ -include mpi.h /dev/null >/dev/null 2>&1; }

nvcc_path() { PATH=$PATH:/usr/local/cuda/bin command -v nvcc; }

has_cuda_toolkit() { nvcc_path >/dev/null; }

# provide_nvidia_library NAME HEADER VERSION
# Unless the header is there already, fetches NVIDIA's wheel and exports CUDNN_ROOT or NCCL_ROOT.
provide_nvidia_library() {
  local name=$1 header=$2 version=$3 root=${1^^}_ROOT cuda folder
  [[ -z ${!root:-} ]] || return 0
  "$(nvcc_path)" -E -x c++ -include "$header" /dev/null >/dev/null 2>&1 && return
  cuda=$("$(nvcc_path)" --version | sed -nE 's/.*release ([0-9]+).*/\1/p')
  folder=${XDG_CACHE_HOME:-$HOME/.cache}/halfstep/$name-cu$cuda-$version
  if [[ ! -d $folder/nvidia/$name ]]; then
    say "installing with pip, into $folder: $name $version"
    python3 -m pip install --quiet --no-deps --target "$folder" "nvidia-$name-cu$cuda==$version" || return
  fi
  export "$root=$folder/nvidia/$name"
}
