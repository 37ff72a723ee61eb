// A template's options are YAML in a config, and JSON to the template.
#include "run/config/config_values.h"
#include "src/base/limits.h"
#include "src/formats/json.h"

namespace hs::config {
namespace {

constexpr const char* kStringTag = "tag:yaml.org,2002:str";

/// What a scalar without quotes means.
Json plain_scalar(const YAML::Node& node) {
  if (const std::optional<bool> flag = boolean().read(node)) return *flag;
  const Json number = Json::parse(node.Scalar(), nullptr, false);
  return number.is_number() ? number : Json(node.Scalar());
}

/// Aliases can make a short text endless, so `budget` bounds its values.
std::optional<Json> json_of_yaml(const YAML::Node& node, int64_t& budget, int depth = 0) {
  if (--budget < 0 || depth > limits::kNesting) return std::nullopt;
  if (node.IsNull()) return Json{};
  if (node.IsScalar()) {
    return node.Tag() == "!" || node.Tag() == kStringTag ? Json(node.Scalar()) : plain_scalar(node);
  }
  Json json = node.IsMap() ? Json::object() : Json::array();
  for (const auto& item : node) {
    const std::optional<Json> value =
        json_of_yaml(node.IsMap() ? item.second : YAML::Node{item}, budget, depth + 1);
    if (!value) return std::nullopt;
    node.IsMap() ? void(json[item.first.Scalar()] = *value) : json.push_back(*value);
  }
  return json;
}

YAML::Node yaml_of_json(const Json& json) {
  if (json.is_null()) return YAML::Node{YAML::NodeType::Null};
  if (json.is_primitive()) {
    YAML::Node scalar{json.is_string() ? json.get<std::string>() : json.dump()};
    if (json.is_string() && plain_scalar(scalar) != json) scalar.SetTag(kStringTag);
    return scalar;
  }
  YAML::Node node{json.is_array() ? YAML::NodeType::Sequence : YAML::NodeType::Map};
  for (const auto& [key, item] : json.items()) {
    json.is_array() ? node.push_back(yaml_of_json(item)) : void(node[key] = yaml_of_json(item));
  }
  return node;
}

}  // namespace

Codec<std::string> json_value() {
  return {"a small value that JSON can hold",
          [](const YAML::Node& node) -> std::optional<std::string> {
            int64_t budget = limits::kColumns;
            const std::optional<Json> json = json_of_yaml(node, budget);
            if (!json) return std::nullopt;
            return json->dump(-1, ' ', false, Json::error_handler_t::replace);
          },
          [](const std::string& text) { return yaml_of_json(Json::parse(text)); }};
}

Codec<TemplateOptions> template_options() {
  return {"pairs of a name and a value, such as {enable_thinking: false}",
          [](const YAML::Node& node) -> std::optional<TemplateOptions> {
            const std::optional<std::string> text = json_value().read(node);
            if (!text || (!node.IsMap() && !node.IsNull())) return std::nullopt;
            const Json json = Json::parse(*text);
            TemplateOptions options;
            for (const auto& [name, value] : json.items()) options[name] = value.dump();
            return options;
          },
          [](const TemplateOptions& options) {
            YAML::Node node{YAML::NodeType::Map};
            for (const auto& [name, text] : options) node[name] = json_value().write(text);
            node.SetStyle(YAML::EmitterStyle::Flow);
            return node;
          }};
}

}  // namespace hs::config
