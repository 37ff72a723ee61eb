# Built with Halfstep, or by itself against an installed one, as a project of your own would be.
cmake_minimum_required(VERSION 3.22)
project(halfstep_examples LANGUAGES CXX)
enable_testing()

if(NOT TARGET halfstep::halfstep)
  find_package(halfstep REQUIRED)
endif()

function(add_example name library)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE ${library} $<TARGET_NAME_IF_EXISTS:halfstep_user_options>)
endfunction()

foreach(example train_transformer mlp_classifier custom_op)
  add_example(${example} halfstep::halfstep)
  add_test(NAME ${example} COMMAND ${example})
endforeach()

add_example(reverse_strings halfstep::halfstep)
add_example(lion halfstep::halfstep)
add_example(frozen_classifier halfstep::run)
add_example(distill halfstep::run)
foreach(example reverse_strings lion frozen_classifier distill)
  foreach(device cpu cuda)
    add_test(NAME ${example}_${device} COMMAND ${example} ${device})
    set_tests_properties(${example}_${device} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endforeach()
