# Finds MPI and NCCL, and sets HALFSTEP_WITH_MPI and HALFSTEP_WITH_NCCL.

# Sets HALFSTEP_WITH_<name> by the option HALFSTEP_<name>, which is ON, OFF or AUTO.
function(halfstep_optional name found loss)
  if(HALFSTEP_${name} AND found)
    message(STATUS "Halfstep: with ${name}")
    set(HALFSTEP_WITH_${name} ON PARENT_SCOPE)
  elseif(HALFSTEP_${name} AND NOT HALFSTEP_${name} STREQUAL "AUTO")
    message(FATAL_ERROR "HALFSTEP_${name} is ON, but ${name} was not found")
  else()
    message(STATUS "Halfstep: without ${name}, so ${loss}")
  endif()
endfunction()

set(HALFSTEP_WITH_MPI OFF)
set(HALFSTEP_WITH_NCCL OFF)
if(HALFSTEP_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
halfstep_optional(MPI "${MPI_CXX_FOUND}" "it trains in one process only")

if(HALFSTEP_WITH_MPI AND HALFSTEP_WITH_CUDA)
  set(NCCL_ROOT "" CACHE PATH "Where NCCL is, if not with the toolkit or the system")
  find_path(NCCL_INCLUDE_DIR nccl.h PATH_SUFFIXES include
    HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY NAMES libnccl.so.2 PATH_SUFFIXES lib
    HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR})
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    set(nccl_found ON)
  endif()
endif()
halfstep_optional(NCCL "${nccl_found}" "it trains on one GPU at most")
