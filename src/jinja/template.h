// As much of Jinja as chat templates use, with the settings and additions of transformers. What it
// renders, jinja2 renders the same; the rest it refuses. docs/records.md lists what there is.
#pragma once

#include <ctime>
#include <map>
#include <string>
#include <string_view>

#include "src/jinja/syntax.h"
#include "src/jinja/value.h"

namespace hs::jinja {

/// The names are not copied.
using Variables = std::map<std::string_view, Value>;

/// Both functions throw InputError with the template's name and the line.
class Template {
 public:
  Template(std::string_view source, std::string name);

  /// `now` is the time that `strftime_now` shows.
  std::string render(Variables variables, std::time_t now) const;

 private:
  std::string name_;
  Node root_;
};

}  // namespace hs::jinja
