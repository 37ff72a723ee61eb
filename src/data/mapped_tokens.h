#pragma once

#include <string>

#include "halfstep/data.h"
#include "src/base/files.h"
#include "src/formats/token_file.h"

namespace hs {

/// Makes Tokens of bytes that have been read or mapped, without a copy.
struct MappedTokens {
  static Tokens of_bytes(std::string name, const FileBytes& text);
  static Tokens of_ids(std::string name, const FileBytes& file, const TokenLayout& layout);
};

}  // namespace hs
