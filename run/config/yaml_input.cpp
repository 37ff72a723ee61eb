#include "run/config/yaml_input.h"

#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <utility>

#include "src/base/limits.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs::config {
namespace {

using YAML::anchor_t;
using YAML::Mark;
using Style = YAML::EmitterStyle::value;

/// A pass that builds nothing. After a stray comma, yaml-cpp finds empty documents without end.
class Outline final : public YAML::EventHandler {
 public:
  explicit Outline(const YamlInput& input) : input_(input) {}

  void OnDocumentStart(const Mark& mark) override { start_ = mark; }
  void OnDocumentEnd() override {
    if (start_.pos == previous_start_) input_.fail(start_, "this is not valid YAML: a stray comma");
    previous_start_ = start_.pos;
  }
  void OnNull(const Mark& /*mark*/, anchor_t /*anchor*/) override {}
  void OnAlias(const Mark& /*mark*/, anchor_t /*anchor*/) override {}
  void OnScalar(const Mark& mark, const std::string& /*tag*/, anchor_t /*anchor*/,
                const std::string& /*value*/) override {
    require_first_document(mark);
  }
  void OnSequenceStart(const Mark& mark, const std::string& /*tag*/, anchor_t /*anchor*/,
                       Style /*style*/) override {
    descend(mark);
  }
  void OnMapStart(const Mark& mark, const std::string& /*tag*/, anchor_t /*anchor*/,
                  Style /*style*/) override {
    descend(mark);
  }
  void OnSequenceEnd() override { --depth_; }
  void OnMapEnd() override { --depth_; }

 private:
  void require_first_document(const Mark& mark) const {
    if (previous_start_ >= 0)
      input_.fail(mark, "a config is one YAML document, and this is a second");
  }

  void descend(const Mark& mark) {
    require_first_document(mark);
    if (++depth_ > limits::kNesting) {
      input_.fail(mark, "this is nested more than ", limits::kNesting, " deep");
    }
  }

  const YamlInput& input_;
  Mark start_;
  int previous_start_ = -1;
  int depth_ = 0;
};

/// The name of a character that passes for a space or for nothing, but is text to YAML.
const char* odd_space(char32_t code) {
  if (code == U'\u00A0' || code == U'\u202F') return "no-break space";
  if (code == U'\u200B' || code == U'\u2060') return "zero-width space";
  return code == U'\u3000' || (code >= U'\u2000' && code <= U'\u200A') ? "Unicode space" : nullptr;
}

/// Whether a space between these two parts of a line would belong to YAML, and not to a value.
bool is_syntax(std::string_view before, std::string_view after) {
  before = trimmed(before);
  const bool is_in_braces = before.find('{') != std::string_view::npos;
  const bool ends_key =
      before.ends_with(':') && (is_in_braces || before.find(':') + 1 == before.size());
  const bool is_in_key = before.find(':') == std::string_view::npos && !before.starts_with("- ");
  return ends_key || (is_in_key && trimmed(after).starts_with(':')) || before == "-" ||
         before.ends_with(',') || before.ends_with('{') || is_blank(after) ||
         trimmed(after).starts_with('#');
}

/// The first `odd_space` that stands for a plain one, outside quotes and comments.
const char* misplaced_space(std::string_view line) {
  char quote = 0;
  for (size_t at = 0; at < line.size(); at += first_unit(line.substr(at)).size) {
    const Utf8Unit unit = first_unit(line.substr(at));
    const bool starts_word =
        at == 0 || std::string_view{" [{,"}.find(line[at - 1]) != std::string_view::npos;
    if (quote != 0) {
      if (line[at] == quote && line[at - 1] != '\\') quote = 0;
    } else if (starts_word && (line[at] == '"' || line[at] == '\'')) {
      quote = line[at];
    } else if (starts_word && line[at] == '#') {
      break;
    } else if (odd_space(unit.code) && is_syntax(line.substr(0, at), line.substr(at + unit.size))) {
      return odd_space(unit.code);
    }
  }
  return nullptr;
}

}  // namespace

YamlInput::YamlInput(const std::string& text, std::string source, bool is_file)
    : source_(std::move(source)), is_file_(is_file) {
  refuse_odd_spaces(text);
  try {
    std::istringstream stream{text};
    YAML::Parser parser{stream};
    for (Outline outline{*this}; parser.HandleNextDocument(outline);) {
    }
    root_ = YAML::Load(text);
  } catch (const YAML::Exception& error) {
    const bool is_alias = error.msg.find("alias") != std::string::npos ||
                          error.msg.find("anchor") != std::string::npos;
    fail(error.mark, "this is not valid YAML: ", error.msg,
         is_alias ? "; put quotes round a value that starts with *" : "");
  }
}

YamlInput YamlInput::of_text(const std::string& text, std::string source) {
  YamlInput input{"", std::move(source), false};
  input.root_.reset(YAML::Node{text});
  return input;
}

/// They look like plain spaces, but would put a key in another section or into its name.
void YamlInput::refuse_odd_spaces(const std::string& text) const {
  std::istringstream lines{text};
  Mark mark;
  for (std::string line; std::getline(lines, line); ++mark.line) {
    if (line.find('\0') != std::string::npos)
      fail(mark, "there is a NUL byte, so this is not text");
    const size_t first = line.find_first_not_of(" \t\r");
    if (first == std::string::npos || line[first] == '#') continue;
    if (line.find('\t') < first) fail(mark, "this line is indented with a tab; YAML needs spaces");
    if (const char* space = odd_space(first_unit(std::string_view{line}.substr(first)).code)) {
      fail(mark, "this line is indented with a ", space, "; YAML needs plain ones");
    }
    if (const char* space = misplaced_space(line)) {
      fail(mark, "this line has a ", space, ", which YAML takes for text; put a plain space there");
    }
  }
}

std::vector<YamlInput::Member> YamlInput::members(const YAML::Node& map,
                                                  const std::string& prefix) {
  std::vector<Member> members;
  std::vector<Member> inherited;
  std::map<std::string, Mark> seen;
  for (const auto& entry : map) {
    const std::string& key = entry.first.Scalar();
    const Mark mark = entry.first.Mark();
    if (key.empty()) fail(mark, "a key must be a name");
    if (const auto [first, is_new] = seen.emplace(key, mark); !is_new) {
      fail(mark, prefix, key, " is given twice, first at ", place(first->second));
    }
    if (key == "<<") {
      inherited = merged(entry.second, mark, prefix);
    } else {
      members.push_back({key, entry.second, mark});
    }
  }
  for (const Member& member : inherited) {
    if (seen.emplace(member.key, member.mark).second) members.push_back(member);
  }
  return members;
}

std::vector<YamlInput::Member> YamlInput::merged(const YAML::Node& maps, const Mark& mark,
                                                 const std::string& prefix) {
  if (++merges_ > limits::kYamlMerges) {
    fail(mark, "there are more than ", limits::kYamlMerges, " merges with <<");
  }
  if (maps.IsMap()) return members(maps, prefix);
  if (!maps.IsSequence()) fail(mark, "<< takes a section, or a list of them");
  std::vector<Member> all;
  for (const YAML::Node& map : maps) {
    std::ranges::copy(merged(map, mark, prefix), std::back_inserter(all));
  }
  return all;
}

std::string YamlInput::place(const Mark& mark) const {
  return is_file_ ? source_ + ':' + std::to_string(std::max(mark.line, 0) + 1) : source_;
}

}  // namespace hs::config
