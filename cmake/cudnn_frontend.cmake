# Sets CUDNN_FRONTEND_INCLUDE_DIR, by default to the headers in NVIDIA's wheel. They are the same
# for every platform, so one pinned file serves all.
set(CUDNN_FRONTEND_INCLUDE_DIR "" CACHE PATH "cudnn-frontend's headers; empty to download them")
if(CUDNN_FRONTEND_INCLUDE_DIR)
  return()
endif()

block(PROPAGATE CUDNN_FRONTEND_INCLUDE_DIR)
  set(version 1.23.0)
  set(sha256 36c9bbaeae94e40157c6119cdd9eb52dbdfdb0cedb195984910ea32827029198)
  set(folder ${PROJECT_BINARY_DIR}/deps/cudnn-frontend-${version})
  set(CUDNN_FRONTEND_INCLUDE_DIR ${folder}/include)

  if(NOT EXISTS ${folder}/complete)
    message(STATUS "Halfstep: downloading the cudnn-frontend ${version} headers")
    find_package(Python3 REQUIRED COMPONENTS Interpreter)
    file(WRITE ${folder}/requirements.txt "nvidia-cudnn-frontend==${version} --hash=sha256:${sha256}\n")
    execute_process(
      COMMAND ${Python3_EXECUTABLE} -m pip download --quiet --no-deps --only-binary=:all:
              --python-version 3.12 --platform manylinux_2_28_x86_64
              --require-hashes --requirement ${folder}/requirements.txt --dest ${folder}
      RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "pip could not download nvidia-cudnn-frontend ${version}. "
                          "Without a network, set CUDNN_FRONTEND_INCLUDE_DIR to its headers")
    endif()
    file(GLOB wheel ${folder}/*.whl)
    file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${folder} PATTERNS "include/*")
    file(TOUCH ${folder}/complete)
  endif()
endblock()
