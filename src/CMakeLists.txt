find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

# The library: everything behind include/halfstep.
file(GLOB sources CONFIGURE_DEPENDS
  tensor/*.cpp autograd/*.cpp ops/*.cpp nn/*.cpp optim/*.cpp amp/*.cpp ../models/*.cpp)
add_library(halfstep STATIC ${sources}
  runtime/context.cpp runtime/cpu_backend.cpp runtime/graph.cpp runtime/pool.cpp runtime/runtime.cpp
  train/metrics_ring.cpp train/train_step.cpp
  io/data.cpp io/files.cpp io/safetensors.cpp)
add_library(halfstep::halfstep ALIAS halfstep)
target_compile_features(halfstep PUBLIC cxx_std_20)
target_include_directories(halfstep PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(halfstep PRIVATE halfstep_options halfstep_cpu_kernels nlohmann_json::nlohmann_json)
if(HALFSTEP_WITH_CUDA)
  target_sources(halfstep PRIVATE runtime/cuda_backend.cpp)
  target_link_libraries(halfstep PRIVATE halfstep_cuda_kernels)
else()
  target_sources(halfstep PRIVATE runtime/cuda_absent.cpp)
endif()

# Runs described by a YAML config.
include(${PROJECT_SOURCE_DIR}/cmake/shipped_configs.cmake)
halfstep_embed_configs(${CMAKE_CURRENT_BINARY_DIR}/shipped_configs.cpp)
add_library(halfstep_runner STATIC
  io/config.cpp io/config_keys.cpp io/config_values.cpp io/corpus.cpp io/nearest.cpp io/run_folder.cpp
  train/evaluate.cpp train/run.cpp ${CMAKE_CURRENT_BINARY_DIR}/shipped_configs.cpp)
target_link_libraries(halfstep_runner
  PUBLIC halfstep halfstep_options
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
