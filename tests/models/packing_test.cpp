#include <numeric>

#include "halfstep/task.h"
#include "run/data/packed_rows.h"
#include "tests/support/fixture.h"

namespace hs::test {
namespace {

using Ints = std::vector<int32_t>;

HS_SUITE(Packing, DeviceTest, kBackends);

TEST_P(Packing, PackedOrPaddedRecordsGiveTheLossAndGradientsOfSeparateOnes) {
  constexpr int32_t kNone = kIgnoredTarget;
  for (const Position position : {Position::learned, Position::rope}) {
    Parameters parameters{context()};
    const TinyTransformer model{parameters,
                                {.vocab_size = 7,
                                 .dim = 16,
                                 .layers = 2,
                                 .heads = 2,
                                 .position = position,
                                 .causal = position == Position::rope,
                                 .recompute = true}};
    const auto rows = [&](int64_t count, const Ints& values) {
      return Tensor::from_ints(context(), {count, std::ssize(values) / count}, values);
    };
    const auto outcome = [&](const Tensor& loss) {
      parameters.zero_grad();
      backward(loss);
      std::vector<Tensor> all{reshape(loss, {1})};
      for (const auto& [name, weight] : parameters.all())
        all.push_back(reshape(weight.grad(), {-1}));
      return concat(all).to_floats();
    };
    const std::vector<float> apart =
        outcome(add(scale(model.loss({rows(1, {1, 2, 3}), rows(1, {2, 3, kNone})}), 2.0F / 3),
                    scale(model.loss({rows(1, {4, 5}), rows(1, {5, kNone})}), 1.0F / 3)));
    const Batch packed{
        rows(1, {1, 2, 3, 4, 5}),
        rows(1, {2, 3, kNone, 5, kNone}),
        {{"positions", rows(1, {0, 1, 2, 0, 1})}, {"documents", rows(1, {0, 0, 0, 1, 1})}}};
    const Batch padded{rows(2, {1, 2, 3, 4, 5, 6}),
                       rows(2, {2, 3, kNone, 5, kNone, kNone}),
                       {{"lengths", Tensor::from_ints(context(), {2}, {3, 2})}}};
    for (const Batch& batch : {packed, padded}) {
      EXPECT_TRUE(close(outcome(model.loss(batch)), {apart.begin(), apart.end()}, 1e-5));
    }
  }
}

TEST_P(Packing, AHeadForOnlyTheCountedTokensGivesTheSameLossAndGradients) {
  std::vector<Example> records;
  for (int i = 0; i < 120; ++i) {
    Example& record = records.emplace_back(random_ids(100, 7), Ints{}, random_ids(100, 7));
    std::fill_n(record.targets.begin(), i == 0 ? 1 : 70 + (i % 31), kIgnoredTarget);
  }
  const RowSource rows = PackedRows{records, {200, RowPacking::in_order}}.source(Shapes::few);
  const std::vector<int64_t> with_a_long_answer{1, 0};
  EXPECT_FALSE(rows.batch(context(), with_a_long_answer, with_a_long_answer).find(kCountedPlaces));
  const std::vector<int64_t> usual{15, 3, 31};
  const Batch batch = filled_batch(context(), rows, usual, 0, 4);
  EXPECT_EQ(batch.at(kCountedPlaces).shape(), (Shape{4, 64}));

  for (const OptLevel level : {OptLevel::O1, OptLevel::O2}) {
    Parameters parameters{context(), level == OptLevel::O1 ? Amp{} : Amp{any_half(), level}};
    const auto model = make_model(
        parameters, {.vocab_size = 7, .dim = 16, .layers = 1, .heads = 2, .max_seq_len = 200});
    const auto outcome = [&](const LossFunction& find_loss) {
      parameters.zero_grad();
      const Autocast autocast{context(), parameters.amp()};
      const Tensor loss = find_loss(batch);
      backward(loss);
      std::vector<float> all = loss.to_floats();
      for (const auto& [name, weight] : parameters.all())
        std::ranges::copy(weight.grad().to_floats(), std::back_inserter(all));
      return all;
    };
    const std::vector<float> whole = outcome([&](const Batch& all) { return model->loss(all); });
    EXPECT_TRUE(close(outcome(task_named("lm").build({parameters, model}).loss),
                      {whole.begin(), whole.end()}, tolerance_of(parameters.amp().dtype())));
  }
}

TEST_P(Packing, EachRecordStartsAtZeroAndPredictsOnlyItsOwnCountedTokens) {
  constexpr int32_t kNone = kIgnoredTarget;
  const std::vector<Example> records{
      {.ids = {1, 2, 3}, .targets = {kNone, 3, kNone}},
      {.ids = {4, 0}, .targets = {0, kNone}}};  // it ends in the id that pads
  const std::vector<int64_t> first_row{0};
  const Batch batch = PackedRows{records, {6}}.source().batch(context(), first_row, first_row);
  EXPECT_EQ(batch.inputs.to_ints(), (Ints{1, 2, 3, 4, 0, 0}));
  EXPECT_EQ(batch.targets.to_ints(), (Ints{kNone, 3, kNone, 0, kNone, kNone}));
  EXPECT_EQ(batch.at("positions").to_ints(), (Ints{0, 1, 2, 0, 1, 0}));
  EXPECT_EQ(batch.at("documents").to_ints(), (Ints{0, 0, 0, 1, 1, 2}));
}

TEST_P(Packing, EveryRecordIsInOneRowAndBestFitFillsThem) {
  std::vector<Example> records;
  Ints lengths = random_ids(200, 30);
  for (int32_t i = 0; i < std::ssize(lengths); ++i) {
    lengths[i] += 2;
    records.push_back({Ints(lengths[i], i + 1)});
  }
  for (const RowPacking packing : {RowPacking::none, RowPacking::in_order, RowPacking::best_fit}) {
    const RowSource rows = PackedRows{records, {64, packing}}.source();
    std::vector<int64_t> all(rows.size);
    std::iota(all.begin(), all.end(), 0);
    Ints seen(lengths.size());
    for (const int32_t id : rows.batch(context(), all, all).inputs.to_ints()) {
      if (id > 0) ++seen[id - 1];
    }
    EXPECT_EQ(seen, lengths);
    EXPECT_EQ(rows.size == 200, packing == RowPacking::none);
    EXPECT_EQ(rows.size <= (std::reduce(lengths.begin(), lengths.end()) / 64) + 2,
              packing == RowPacking::best_fit);
  }
}

}  // namespace
}  // namespace hs::test
