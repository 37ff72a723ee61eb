#pragma once

#include "models/hugging_face/family.h"

namespace hs::hugging_face {

extern const Family kBert;
extern const Family kDistilBert;
extern const Family kRoberta;
extern const Family kXlmRoberta;

}  // namespace hs::hugging_face
