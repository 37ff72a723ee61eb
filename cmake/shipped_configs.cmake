# Writes a source file that defines shipped_configs().
function(halfstep_embed_configs output)
  file(GLOB configs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/configs/*.yaml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${configs})
  foreach(config IN LISTS configs)
    get_filename_component(name ${config} NAME)
    file(READ ${config} text)
    string(APPEND entries "      {\"${name}\", R\"yaml(${text})yaml\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${output} @ONLY CONTENT [[
#include "run/config/shipped_configs.h"

std::map<std::string, std::string> hs::shipped_configs() {
  return {
@entries@  };
}
]])
endfunction()
