#pragma once

#include <halfstep/halfstep.h>

#include <cstdlib>
#include <iostream>

/// The device that the command line names, cpu or cuda, or else the best there is. If it cannot be
/// used, the program ends with the code that tells CTest to count it as skipped.
inline hs::Device device_argument(int argc, char** argv) {
  if (argc < 2) return hs::best_device();
  const hs::Device device =
      std::string_view{argv[1]} == "cuda" ? hs::Device::cuda() : hs::Device::cpu();
  if (const auto reason = hs::why_unavailable(device)) {
    std::cout << "skipped: " << *reason << '\n';
    std::exit(77);
  }
  return device;
}
