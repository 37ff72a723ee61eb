#pragma once

#include "run/data/examples.h"

namespace hs {

/// For the log: one line of its text, with what the loss counts between « and ».
std::string show_example(const Example& example, const ExampleOptions& options);

}  // namespace hs
