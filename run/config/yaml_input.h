#pragma once

#include <yaml-cpp/yaml.h>

#include <string>
#include <vector>

#include "src/base/require.h"

namespace hs::config {

/// One YAML document of a user's, checked for what yaml-cpp would misread or never finish.
class YamlInput {
 public:
  struct Member {
    std::string key;
    YAML::Node value;
    YAML::Mark mark;
  };

  /// `source` names the text in messages, with line numbers if it is a file.
  YamlInput(const std::string& text, std::string source, bool is_file);
  /// One scalar, in which no character has a meaning.
  static YamlInput of_text(const std::string& text, std::string source);

  const YAML::Node& root() const { return root_; }
  /// With those that it merges in by `<<` and does not have itself.
  std::vector<Member> members(const YAML::Node& map, const std::string& prefix);

  std::string place(const YAML::Mark& mark) const;
  template <class... Parts>
  [[noreturn]] void fail(const YAML::Mark& mark, const Parts&... problem) const {
    refuse(place(mark), problem...);
  }

 private:
  void refuse_odd_spaces(const std::string& text) const;
  std::vector<Member> merged(const YAML::Node& maps, const YAML::Mark& mark,
                             const std::string& prefix);

  std::string source_;
  bool is_file_;
  YAML::Node root_;
  int merges_ = 0;
};

}  // namespace hs::config
