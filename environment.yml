# The compiler and libraries from conda-forge, for a user without root. docs/building.md adds CUDA and MPI.
#   conda env create -f environment.yml && conda activate halfstep
name: halfstep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=13  # the latest that CUDA 12.5 accepts; plain gxx lacks the flags to link these libraries
  - binutils
  - cmake
  - ninja
  - pkg-config
  - pip
  - cli11
  - eigen=3.4
  - fmt
  - gmock
  - gtest
  - icu
  - isa-l
  - libarchive
  - libmagic
  - libprotobuf
  - nlohmann_json
  - onednn=*=omp*
  - oniguruma
  - spdlog>=1.12  # earlier builds have a fmt of their own inside
  - xxhash
  - yaml-cpp
