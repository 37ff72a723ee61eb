find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(HALFSTEP_TEXT REQUIRED IMPORTED_TARGET icu-uc oniguruma libarchive libmagic)
find_library(ISAL_LIBRARY isal REQUIRED) # not every package of it has a file for pkg-config
find_path(ISAL_INCLUDE_DIR isa-l/crc.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# halfstep::halfstep is kernels/, src/ and models/. It is shared, so that a program links nothing else
# and needs no CUDA toolkit to build. A layer's subfolders are its optional parts.
set(folders *)
set(objects halfstep_objects halfstep_model_objects halfstep_cpu_kernels)
add_library(halfstep_dependencies INTERFACE)
target_link_libraries(halfstep_dependencies INTERFACE
  halfstep_options halfstep_cpu_kernels nlohmann_json::nlohmann_json
  # Debian's Oniguruma has a regcomp of its own, which libmagic would get unless libc came first.
  # The compiler would move a plain -lc to the end.
  -Wl,-lc PkgConfig::HALFSTEP_TEXT ${ISAL_LIBRARY})

if(HALFSTEP_WITH_CUDA)
  list(APPEND folders runtime/cuda)
  list(APPEND objects ${HALFSTEP_GPU_KERNELS})
  target_link_libraries(halfstep_dependencies INTERFACE ${HALFSTEP_GPU_KERNELS} ${CMAKE_DL_LIBS})
else()
  list(APPEND folders runtime/no_cuda)
endif()
if(HALFSTEP_WITH_MPI)
  list(APPEND folders distributed/mpi)
  target_link_libraries(halfstep_dependencies INTERFACE MPI::MPI_CXX)
endif()
if(HALFSTEP_WITH_NCCL)
  list(APPEND folders distributed/nccl)
  file(GLOB nccl distributed/nccl/*.cpp)
  set_source_files_properties(${nccl} PROPERTIES
    COMPILE_OPTIONS "-idirafter${NCCL_INCLUDE_DIR}" COMPILE_DEFINITIONS HALFSTEP_NCCL_LIBRARY="${NCCL_LIBRARY}")
endif()

list(TRANSFORM folders APPEND /*.cpp)
file(GLOB sources CONFIGURE_DEPENDS ${folders})
add_library(halfstep_objects OBJECT ${sources})
halfstep_compile_by_folder(halfstep_objects)
# The programs link single files of these layers. A whole folder would bring every kernel with it.
file(GLOB_RECURSE linked_singly runtime/* distributed/* tensor/* autograd/* nn/* optim/* amp/* train/*)
set_source_files_properties(${linked_singly} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
halfstep_precompile(halfstep_objects)
halfstep_fuzzed(base/*.cpp formats/*.cpp jinja/*.cpp tokenizer/*.cpp data/*.cpp train/*.cpp ../models/*.cpp)
target_include_directories(halfstep_objects SYSTEM PRIVATE ${ISAL_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_link_libraries(halfstep_objects PRIVATE halfstep_dependencies)

file(GLOB models CONFIGURE_DEPENDS ../models/*/*.cpp)
add_library(halfstep_model_objects OBJECT ${models})
halfstep_compile_by_folder(halfstep_model_objects)
halfstep_precompile(halfstep_model_objects <nlohmann/json.hpp>)
target_compile_options(halfstep_model_objects PRIVATE ${HALFSTEP_LIGHT_OPTIMIZATION})
target_link_libraries(halfstep_model_objects PRIVATE halfstep_dependencies)

halfstep_library(halfstep halfstep ${objects})
target_link_libraries(halfstep PRIVATE halfstep_dependencies)
target_link_libraries(halfstep_internals PUBLIC halfstep_options PRIVATE halfstep_dependencies)
