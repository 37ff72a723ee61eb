#include "halfstep/parameters.h"

#include <algorithm>
#include <numeric>

#include "src/autograd/tape.h"
#include "src/base/require.h"
#include "src/nn/parameter_store.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

void set_frozen(const ParameterStore& store, std::string_view prefix, bool frozen) {
  for (const size_t i : store.select(prefix)) {
    TensorParts::slot(store.all()[i].tensor)->frozen = frozen;
  }
}

}  // namespace

Parameters::Parameters(const Context& context, Amp amp)
    : store_(std::make_shared<ParameterStore>(context, amp)) {}

Tensor Parameters::add(std::string name, const Tensor& initial) {
  return store_->add(std::move(name), initial);
}

const std::vector<NamedTensor>& Parameters::all() const { return store_->all(); }

Tensor Parameters::at(std::string_view name) const {
  const auto found = std::ranges::find(all(), name, &NamedTensor::name);
  require(found != all().end(), "Parameters", "none is named ", name);
  return found->tensor;
}

int64_t Parameters::count() const {
  int64_t count = 0;
  for (const NamedTensor& parameter : all()) count += parameter.tensor.size();
  return count;
}

void Parameters::freeze(std::string_view prefix) { set_frozen(*store_, prefix, true); }

void Parameters::unfreeze(std::string_view prefix) {
  store_->give_arenas(store_->select(prefix));
  set_frozen(*store_, prefix, false);
}

void Parameters::mark_as_table(std::string_view name) {
  at(name);
  store_->set_matrix_rows(name, {});
}

void Parameters::split_rows(std::string_view name, std::vector<int64_t> rows) {
  const Shape shape = at(name).shape();
  const auto fits = [&](int64_t count) { return count >= 0 && count <= shape[0]; };
  require(shape.size() == 2 && std::ranges::all_of(rows, fits) &&
              std::accumulate(rows.begin(), rows.end(), int64_t{0}) == shape[0],
          "Parameters", name, " has shape ", shape, ", so it cannot be split into matrices of ",
          to_string(rows), " rows");
  store_->set_matrix_rows(name, std::move(rows));
}

void Parameters::zero_grad() {
  state_of(context()).recorder.host_effect([store = store_] {
    for (const NamedTensor& parameter : store->all()) {
      TensorParts::slot(parameter.tensor)->filled = false;
    }
  });
}

const Context& Parameters::context() const { return store_->context(); }

Amp Parameters::amp() const { return store_->amp(); }

}  // namespace hs
