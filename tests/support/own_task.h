// A task of a program's own: is a number odd?
#pragma once

#include "halfstep/halfstep.h"
#include "halfstep/run.h"

namespace hs::test {

/// A batch is as wide as its first example says, so that several shapes come up.
inline Dataset parity_data(int64_t size) {
  return {size, [](const Context& context, std::span<const int64_t> indices) {
            const int64_t rows = std::ssize(indices);
            const int64_t width = 1 + indices[0] % 3;
            std::vector<int32_t> numbers;
            std::vector<int32_t> labels;
            std::vector<float> odd;
            for (const int64_t index : indices) {
              numbers.insert(numbers.end(), width, static_cast<int32_t>(index % 32));
              labels.push_back(index % 5 == 0 ? kIgnoredTarget : static_cast<int32_t>(index % 2));
              odd.push_back(static_cast<float>(index % 2));
            }
            const Tensor ids = Tensor::from_ints(context, {rows, width}, numbers);
            return Batch{ids,
                         Tensor::from_ints(context, {rows}, labels),
                         {{"odd", Tensor::from_floats(context, {rows}, odd)}}};
          }};
}

inline Objective parity_model(Parameters& parameters, const TransformerConfig& config) {
  const Embedding table{parameters, "table", config.vocab_size, config.dim, 1};
  const Linear head{parameters, "head", config.dim, 2};
  return {[=](const Batch& batch) {
            return cross_entropy(head(dropout(mean(table(batch.inputs), 1), config.dropout)),
                                 batch.targets);
          },
          [](const Batch& batch) {
            const Tensor odd = batch.at("odd");
            return std::vector<Metric>{{"odd", sum(odd), sum(ge(odd, 0))}};
          }};
}

}  // namespace hs::test
