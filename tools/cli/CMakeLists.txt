find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "_main\\.cpp$")
add_library(halfstep_commands STATIC ${sources})
target_link_libraries(halfstep_commands
  PUBLIC halfstep_run halfstep halfstep_run_internals
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json spdlog::spdlog)
target_compile_options(halfstep_commands PRIVATE ${HALFSTEP_LIGHT_OPTIMIZATION})
halfstep_compile_by_folder(halfstep_commands)
halfstep_precompile(halfstep_commands <nlohmann/json.hpp> <spdlog/logger.h>)
target_compile_definitions(halfstep_commands PRIVATE HALFSTEP_VERSION="${PROJECT_VERSION}")
if(HALFSTEP_WITH_CUDA)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
endif()
set_property(SOURCE doctor_command.cpp PROPERTY COMPILE_DEFINITIONS
  HALFSTEP_BUILD_TYPE="$<CONFIG>"
  HALFSTEP_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
  HALFSTEP_CPU_FLAGS="${HALFSTEP_CPU_FLAGS}"
  HALFSTEP_CUDA_ARCHITECTURES="${architectures}")

add_executable(halfstep_cli halfstep_main.cpp)
set_target_properties(halfstep_cli PROPERTIES OUTPUT_NAME halfstep)
target_link_libraries(halfstep_cli PRIVATE halfstep_commands)

add_executable(halfstep_train train_main.cpp)
set_target_properties(halfstep_train PROPERTIES OUTPUT_NAME train)
target_link_libraries(halfstep_train PRIVATE halfstep_commands)
