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

set(NCCL_FOUND OFF)
if(HALFSTEP_NCCL AND HALFSTEP_WITH_MPI AND HALFSTEP_WITH_CUDA)
  halfstep_find_nvidia_library(NCCL nccl.h libnccl.so.2 2.28.9)
endif()
halfstep_optional(NCCL "${NCCL_FOUND}" "it trains on one GPU at most")
