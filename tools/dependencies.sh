# shellcheck shell=bash
# What a build needs, and how it is installed. Sourced by tools/run and tools/lint.

# shellcheck disable=SC2034
BUILD_PACKAGES=(
  g++ cmake ninja-build pkg-config git file dpkg-dev python3-pip
  libeigen3-dev libyaml-cpp-dev libspdlog-dev libfmt-dev libcli11-dev nlohmann-json3-dev
  libpcre2-dev libxxhash-dev libgtest-dev libgmock-dev
)
CUDNN_VERSION=9.19.0.56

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

nvcc_path() { PATH=$PATH:/usr/local/cuda/bin command -v nvcc; }

has_cuda_toolkit() { nvcc_path >/dev/null; }

# Unless cuDNN 9 is there already, fetches NVIDIA's wheel and exports CUDNN_ROOT.
provide_cudnn() {
  [[ -z ${CUDNN_ROOT:-} ]] || return 0
  "$(nvcc_path)" -E -x c++ -include cudnn_graph.h /dev/null >/dev/null 2>&1 && return
  local cuda folder
  cuda=$("$(nvcc_path)" --version | sed -nE 's/.*release ([0-9]+).*/\1/p')
  folder=${XDG_CACHE_HOME:-$HOME/.cache}/halfstep/cudnn-cu$cuda-$CUDNN_VERSION
  if [[ ! -d $folder/nvidia/cudnn ]]; then
    say "installing with pip, into $folder: cuDNN $CUDNN_VERSION"
    python3 -m pip install --quiet --no-deps --target "$folder" "nvidia-cudnn-cu$cuda==$CUDNN_VERSION"
  fi
  export CUDNN_ROOT=$folder/nvidia/cudnn
}
