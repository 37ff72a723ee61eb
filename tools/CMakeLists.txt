find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)

add_library(halfstep_commands STATIC command_line.cpp console.cpp signals.cpp train_command.cpp)
target_compile_definitions(halfstep_commands PRIVATE HALFSTEP_VERSION="${PROJECT_VERSION}")
target_link_libraries(halfstep_commands PUBLIC halfstep_runner PRIVATE CLI11::CLI11 spdlog::spdlog)

add_executable(halfstep_cli halfstep_main.cpp)
set_target_properties(halfstep_cli PROPERTIES OUTPUT_NAME halfstep)
target_link_libraries(halfstep_cli PRIVATE halfstep_commands)

add_executable(halfstep_train train_main.cpp)
set_target_properties(halfstep_train PROPERTIES OUTPUT_NAME train)
target_link_libraries(halfstep_train PRIVATE halfstep_commands)
