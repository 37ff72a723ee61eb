// As much of Jinja as chat templates use, with the settings and additions of transformers. What it
// renders, jinja2 renders the same; the rest it refuses. docs/chat-templates.md has the list.
#pragma once

#include <ctime>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "src/jinja/syntax.h"
#include "src/jinja/value.h"

namespace hs::jinja {

/// The names are not copied.
using Variables = std::map<std::string_view, Value>;

/// Offsets in bytes.
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

struct Rendering {
  std::string text{};
  /// Of the `generation` blocks that wrote straight into it, and not into a macro's value.
  std::vector<Span> marked{};
};

/// Both functions throw InputError with the template's name and the line.
class Template {
 public:
  Template(std::string_view source, std::string name);

  /// `now` is the time that `strftime_now` shows.
  Rendering render(Variables variables, std::time_t now) const;

 private:
  std::string name_;
  Node root_;
};

}  // namespace hs::jinja
