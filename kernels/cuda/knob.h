#pragma once
#include <cstdlib>
inline int knob(const char* name, int otherwise) {
  const char* v = std::getenv(name);
  return v ? std::atoi(v) : otherwise;
}
