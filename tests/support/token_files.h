#pragma once

#include <string>
#include <vector>

#include "halfstep/data.h"

namespace hs::test {

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string llmc_header(int32_t magic, int32_t version, int32_t count) {
  std::vector<int32_t> header{magic, version, count};
  header.resize(256);
  return bytes_of(header);
}

inline std::vector<int32_t> ids_of(const Tokens& tokens) {
  std::vector<int32_t> ids(tokens.size());
  tokens.read(0, ids);
  return ids;
}

}  // namespace hs::test
