#include "halfstep/scope.h"

#include <algorithm>
#include <ranges>

#include "src/base/require.h"
#include "src/nn/parameter_store.h"

namespace hs {
namespace {

ParameterStore::Declared& declared_as(const Parameters& parameters, const std::string& name) {
  // From the end, since a layer asks for what it has just added.
  auto newest_first = ParameterStore::of(parameters).declared | std::views::reverse;
  const auto found =
      std::ranges::find_if(newest_first, [&](const auto& one) { return one.member.name == name; });
  require(found != newest_first.end(), "Parameters", "none is named ", name);
  return *found;
}

Member seen_from(const std::string& prefix, const ParameterStore::Declared& declared) {
  Member member = declared.member;
  member.name.erase(0, prefix.size());
  if (declared.model_prefix.size() > prefix.size()) member.owner = Owner::other_model;
  return member;
}

}  // namespace

std::string Member::name_of(const Projection& projection) const {
  return name.substr(0, layer().rfind('.') + 1) + projection.name;
}

Scope Scope::outline() {
  Scope scope{Parameters{Context{Device::cpu()}}};
  scope.is_outline_ = true;
  return scope;
}

Scope operator/(Scope parent, std::string_view name) {
  parent.prefix_ = parent.path(name) + '.';
  return parent;
}

Scope Scope::owned_by(Owner owner) const {
  Scope scope = *this;
  scope.owner_ = owner;
  scope.model_prefix_ = prefix_;
  return scope;
}

Tensor Scope::add_full(const std::string& name, const Shape& shape, float value) const {
  return add(name, shape, [&] { return Tensor::full(context(), shape, value); });
}

Tensor Scope::add(const std::string& name, const Shape& shape,
                  const std::function<Tensor()>& initial) const {
  auto& declared = ParameterStore::of(parameters_).declared;
  if (is_outline_) {
    declared.push_back({{path(name), shape}});
  } else if (initial) {
    parameters().add(path(name), initial());
  } else {
    ParameterStore::of(parameters_).add_unplaced(path(name), shape);
  }
  declared.back().member.owner = owner_;
  declared.back().model_prefix = model_prefix_;
  return declared.back().member.tensor;
}

void Scope::set_projections(const std::string& layer, std::vector<Projection> projections) const {
  Member& weight = declared_as(parameters_, path(layer + ".weight")).member;
  std::vector<int64_t> parts;
  for (const Projection& one : projections) {
    if (one.rows < weight.shape[0]) parts.push_back(one.rows);
  }
  if (!parts.empty() && !is_outline_) parameters().split_rows(weight.name, parts);
  weight.projections = std::move(projections);
}

void Scope::mark_as_table(const std::string& name) const {
  if (!is_outline_) parameters().mark_as_table(path(name));
}

std::vector<Member> Scope::members() const {
  std::vector<Member> members;
  for (const auto& declared : ParameterStore::of(parameters_).declared) {
    if (declared.member.name.starts_with(prefix_)) members.push_back(seen_from(prefix_, declared));
  }
  return members;
}

Member Scope::at(const std::string& name) const {
  return seen_from(prefix_, declared_as(parameters_, path(name)));
}

void Scope::freeze(const std::string& prefix) const {
  if (prefix.empty()) {
    for (const Member& member : members()) freeze(member.name);
  } else if (!is_outline_) {
    parameters().freeze(path(prefix));
  }
}

std::string Scope::path(std::string_view name) const { return prefix_ + std::string{name}; }

}  // namespace hs
