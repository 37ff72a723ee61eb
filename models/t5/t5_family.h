#pragma once

#include "models/hugging_face/family.h"

namespace hs::hugging_face {

extern const Family kT5;

}  // namespace hs::hugging_face
