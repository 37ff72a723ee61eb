#include "kernels/embedding.h"

#include "src/ops/op.h"
#include "src/tensor/encoded.h"

namespace hs {

Tensor embedding(const Tensor& ids, const Tensor& table) {
  const DType dtype = result_type(kEmbedding, {table});
  require_indices(kEmbedding, "ids", ids, table);
  require(table.rank() == 2 && table.dim(0) <= INT32_MAX, kEmbedding.name, "the table has shape ",
          table.shape(), ", but must be [rows, width], with fewer than 2^31 rows");
  require(ids.size() <= INT32_MAX, kEmbedding.name, "takes fewer than 2^31 ids at once");

  const Context& context = table.context();
  const auto lookup = [ids, rows = table.dim(0), width = table.dim(1)] {
    return kernels::Lookup{data<int32_t>(ids), ids.size(), rows, width};
  };
  Shape shape = ids.shape();
  shape.push_back(table.dim(1));
  const Tensor y = uninitialized(context, std::move(shape), dtype);
  const Tensor rows = has_blocks(encoding_of(table)) ? plain(table, dtype) : table;
  launch(context,
         kernels::EmbeddingForward{lookup(), stored(rows), out(y),
                                   state_of(context).errors.word(DeviceCheck::embedding_id)});

  return record(kEmbedding.name, {table}, y, [lookup](const Backward& node) {
    const Tensor& dy = node.gradient();
    launch(dy.context(), kernels::EmbeddingBackward{lookup(), in(dy), gradient_target(node, 0)});
  });
}

}  // namespace hs
