# shellcheck shell=bash
# What a build needs, and how it is installed. Sourced by the other scripts here.
# environment.yml lists the same libraries for conda-forge.

# shellcheck disable=SC2034
BUILD_PACKAGES=(
  g++ cmake ninja-build
  libeigen3-dev libyaml-cpp-dev libspdlog-dev libfmt-dev libcli11-dev nlohmann-json3-dev
  libicu-dev libonig-dev libarchive-dev libmagic-dev libxxhash-dev libprotobuf-dev libisal-dev
)
# On Ubuntu 22.04 it would remove pkgconf, which does as well.
command -v pkg-config >/dev/null || BUILD_PACKAGES+=(pkg-config)
TEST_PACKAGES=(libgtest-dev libgmock-dev git file dpkg-dev)
OPTIONAL_PACKAGES=(libdnnl-dev python3-pip)
MPI_PACKAGES=(libopenmpi-dev openmpi-bin)
LLVM=22
HF_VERSION=2.9.0

say() { echo "halfstep: $*" >&2; }

# Those of the arguments that apt has not installed, one to a line.
missing_packages() {
  local installed
  installed=$(dpkg-query -W -f='${db:Status-Status} ${Package}\n' "$@" 2>/dev/null | sed -n 's/^installed //p' || true)
  printf '%s\n' "$@" | grep -vxF "$installed" || true
}

# Asks for no password of a user whom sudo would refuse anyway.
may_use_sudo() {
  command -v sudo >/dev/null && { id -nG | grep -qwE 'sudo|admin|wheel' || sudo -n true 2>/dev/null; }
}

install_packages() {
  local missing as_root=()
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]} > 0)) || return 0
  if ! command -v apt-get >/dev/null; then
    say "without apt, the equivalents of these must be there already: ${missing[*]}"
    return
  fi
  if (($(id -u) != 0)); then
    if ! may_use_sudo; then
      say "without root or sudo, going on without these packages: ${missing[*]}"
      return
    fi
    as_root=(sudo)
  fi
  say "installing with apt: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || say "going on with the package lists that apt has"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

has_mpi() { mpicxx -E -x c++ -include mpi.h /dev/null >/dev/null 2>&1; }
