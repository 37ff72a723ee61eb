#pragma once

#include "models/hugging_face/family.h"

namespace hs::hugging_face {

extern const Family kGpt2;

}  // namespace hs::hugging_face
