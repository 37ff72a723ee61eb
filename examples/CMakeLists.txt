# Built with Halfstep, or by itself against an installed one, as a project of your own would be.
cmake_minimum_required(VERSION 3.25)
project(halfstep_examples LANGUAGES CXX)
enable_testing()

if(NOT TARGET halfstep::halfstep)
  find_package(halfstep REQUIRED)
endif()

foreach(example train_transformer mlp_classifier custom_op)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE halfstep::halfstep $<TARGET_NAME_IF_EXISTS:halfstep_options>)
  add_test(NAME ${example} COMMAND ${example})
endforeach()
