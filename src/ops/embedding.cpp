#include "kernels/embedding.h"

#include "src/ops/op.h"
#include "src/ops/strided.h"
#include "src/tensor/encoded.h"

namespace hs {

Tensor embedding(const Tensor& ids, const Tensor& table, const Tensor& positions) {
  const DType dtype = result_type(kEmbedding, {table}, {positions});
  require_indices(kEmbedding, "ids", ids, table);
  require(table.rank() == 2 && table.dim(0) <= INT32_MAX, kEmbedding.name, "the table has shape ",
          table.shape(), ", but must be [rows, width], with fewer than 2^31 rows");
  require(ids.size() <= INT32_MAX, kEmbedding.name, "takes fewer than 2^31 ids at once");

  const int64_t length = ids.rank() > 0 ? ids.dim(-1) : 1;
  const Shape of_positions{length, table.dim(1)};
  if (positions) {
    require(positions.shape() == of_positions, kEmbedding.name, "positions has shape ",
            positions.shape(), ", but must be ", of_positions);
  }

  const Context& context = table.context();
  const auto lookup = [ids, rows = table.dim(0), width = table.dim(1)] {
    return kernels::Lookup{data<int32_t>(ids), ids.size(), rows, width};
  };
  Shape shape = ids.shape();
  shape.push_back(table.dim(1));
  const Tensor y = uninitialized(context, std::move(shape), dtype);
  const auto readable = [&](const Tensor& x) { return x && is_quantized(x) ? plain(x, dtype) : x; };
  const Tensor rows = readable(table);
  const Tensor added = readable(positions);
  launch(context,
         kernels::EmbeddingForward{lookup(), stored(rows), out(y),
                                   state_of(context).errors.word(DeviceCheck::embedding_id),
                                   stored(added), length});

  return record(kEmbedding.name, {table, positions}, y,
                [lookup, of_positions](const Backward& node) {
                  const Tensor& dy = node.gradient();
                  sum_over_repeats(node, 1, of_positions, dy);
                  if (!node.needs(0)) return;
                  launch(dy.context(),
                         kernels::EmbeddingBackward{lookup(), in(dy), gradient_target(node, 0)});
                });
}

}  // namespace hs
