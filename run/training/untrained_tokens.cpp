#include "run/training/untrained_tokens.h"

#include <algorithm>
#include <set>

#include "halfstep/ops.h"
#include "models/loading/weight_source.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

using Row = std::vector<float>;

/// Two rows are alike within this share of the usual distance from a row to the mean.
constexpr double kAlike = 0.1;
constexpr int64_t kSampledRows = 1024;
/// About so many rows from all over a table give its mean far more closely than `kAlike` needs.
constexpr int64_t kRowsOfMean = 16384;

double squared_distance(const Row& a, const Row& b) {
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) total += (a[i] - b[i]) * (a[i] - b[i]);
  return total;
}

/// Those of `used` whose row is like that of another of `spare`, the table's mean, or zeros.
std::vector<int32_t> alike_in(const RowReader& read, const char* table, const Shape& shape,
                              std::vector<int32_t> used, const std::set<int32_t>& spare) {
  const auto row = [&](int64_t id) { return read(table, id, id + 1).to_floats(); };
  Tensor total;
  int64_t summed = 0;
  for_each_row_range(shape, [&](int64_t first, int64_t end) {
    end = first + std::max<int64_t>((end - first) / (1 + (shape[0] / kRowsOfMean)), 1);
    const Tensor part = sum(read(table, first, end), 0);
    total = total ? add(total, part) : part;
    summed += end - first;
  });
  const Row centre = scale(total, 1 / static_cast<float>(summed)).to_floats();
  const int64_t samples = std::min(kSampledRows, shape[0]);
  double usual = 0;
  for (int64_t i = 0; i < samples; ++i)
    usual += squared_distance(row(i * shape[0] / samples), centre) / static_cast<double>(samples);

  std::map<int32_t, Row> rows{{-1, centre}, {-2, Row(centre.size())}};
  for (const int32_t id : spare) rows[id] = row(id);
  std::erase_if(used, [&](int32_t id) {
    return std::ranges::none_of(rows, [&](const auto& other) {
      return other.first != id &&
             squared_distance(other.second, rows.at(id)) <= kAlike * kAlike * usual;
    });
  });
  return used;
}

}  // namespace

std::vector<int32_t> untrained_tokens(const SavedModel& model, const TaskData& data) {
  const TransformerConfig& shape = model.config();
  if (!data.tokenizer || shape.inputs().kind != ModelKind::decoder) return {};
  const Tokenizer& tokenizer = *data.tokenizer;
  std::vector<int32_t> used;
  std::set<int32_t> spare;
  for (const auto& [text, token] : rules_of(tokenizer).added) {
    if (token.id >= shape.vocab_size) continue;
    spare.insert(token.id);
    const bool is_used = data.seen_ids.empty() ? token.id == tokenizer.special_tokens().eos
                                               : data.seen_ids[token.id];
    if (is_used) used.push_back(token.id);
  }
  if (used.empty()) return {};
  // A table is often padded with rows that no token has.
  for (auto id = static_cast<int32_t>(tokenizer.vocab_size());
       id < std::min(shape.vocab_size, tokenizer.vocab_size() + kSampledRows); ++id)
    spare.insert(id);

  const RowReader read = model.stored_weights(Context{Device::cpu(), {.log = nullptr}});
  std::set<int32_t> untrained;
  for (const char* table : {kTokenTable, kHeadTable}) {
    const std::vector<int32_t> alike =
        alike_in(read, table, {shape.vocab_size, shape.dim}, used, spare);
    untrained.insert(alike.begin(), alike.end());
    if (shape.tie_embeddings || shape.labels > 0) break;
  }
  return {untrained.begin(), untrained.end()};
}

}  // namespace hs
