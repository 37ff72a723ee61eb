find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(HALFSTEP_PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# The library: everything behind include/halfstep. It is shared, so that a program links nothing else
# and needs no CUDA toolkit to build.
file(GLOB sources CONFIGURE_DEPENDS
  tensor/*.cpp autograd/*.cpp ops/*.cpp nn/*.cpp optim/*.cpp amp/*.cpp io/tokenizer/*.cpp ../models/*.cpp)
add_library(halfstep SHARED ${sources}
  runtime/context.cpp runtime/cpu_backend.cpp runtime/graph.cpp runtime/pool.cpp runtime/runtime.cpp
  runtime/launcher.cpp runtime/rank_group.cpp runtime/ranks.cpp
  runtime/rehearsal_backend.cpp runtime/trace_range.cpp
  train/metrics_ring.cpp train/step_state.cpp train/train_step.cpp
  io/checkpoint.cpp io/files.cpp io/folders.cpp io/json_input.cpp io/model_shape.cpp io/other_formats.cpp
  io/safetensors.cpp io/text_file.cpp io/token_batches.cpp io/token_file.cpp io/tokens.cpp io/utf8.cpp)
add_library(halfstep::halfstep ALIAS halfstep)
halfstep_precompile(halfstep)
set_target_properties(halfstep PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_compile_features(halfstep PUBLIC cxx_std_20)
target_include_directories(halfstep PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(halfstep SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(halfstep
  PRIVATE halfstep_options halfstep_cpu_kernels nlohmann_json::nlohmann_json PkgConfig::HALFSTEP_PCRE2)
if(HALFSTEP_WITH_CUDA)
  target_sources(halfstep PRIVATE runtime/cuda_backend.cpp runtime/cuda_status.cpp)
  target_link_libraries(halfstep PRIVATE halfstep_cuda_kernels halfstep_hopper_kernels ${CMAKE_DL_LIBS})
else()
  target_sources(halfstep PRIVATE runtime/cuda_absent.cpp)
endif()
if(HALFSTEP_WITH_MPI)
  target_sources(halfstep PRIVATE runtime/mpi_transport.cpp)
  target_link_libraries(halfstep PRIVATE MPI::MPI_CXX)
endif()
if(HALFSTEP_WITH_NCCL)
  target_sources(halfstep PRIVATE runtime/nccl_transport.cpp)
  set_source_files_properties(runtime/nccl_transport.cpp PROPERTIES
    COMPILE_OPTIONS "-idirafter${NCCL_INCLUDE_DIR}" COMPILE_DEFINITIONS HALFSTEP_NCCL_LIBRARY="${NCCL_LIBRARY}")
endif()

if(CMAKE_BUILD_TYPE STREQUAL "Sanitized") # libFuzzer is guided by the parsers' branches
  file(GLOB_RECURSE parsers io/*.cpp ../models/hugging_face_*.cpp train/step_state.cpp)
  set_source_files_properties(${parsers} PROPERTIES
    COMPILE_OPTIONS -fsanitize=fuzzer-no-link SKIP_PRECOMPILE_HEADERS ON)
endif()

if(NOT HALFSTEP_TOOLS)
  return()
endif()

# What the commands do: runs described by a YAML config, comparisons, benchmarks and checks.
find_package(fmt REQUIRED)
find_package(yaml-cpp REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/shipped_configs.cmake)
halfstep_embed_configs(${CMAKE_CURRENT_BINARY_DIR}/shipped_configs.cpp)
file(GLOB diagnostics CONFIGURE_DEPENDS diagnostics/*.cpp)
add_library(halfstep_runner STATIC ${diagnostics}
  io/config.cpp io/config_keys.cpp io/config_values.cpp io/nearest.cpp io/yaml_input.cpp
  io/corpus.cpp io/data_files.cpp io/synthetic.cpp io/text_encoding.cpp
  io/metrics_log.cpp io/run_folder.cpp io/run_progress.cpp io/tensorboard.cpp
  train/evaluate.cpp train/rehearse.cpp train/run.cpp train/setup.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/shipped_configs.cpp)
halfstep_precompile(halfstep_runner <nlohmann/json.hpp>)
target_link_libraries(halfstep_runner
  PUBLIC halfstep halfstep_options
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json
          $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
