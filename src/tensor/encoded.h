// Tensors whose elements are stored in an encoding. To their users they are ordinary tensors:
// copying decodes or encodes, and a kernel that takes no `Stored` is given a decoded copy.
#pragma once

#include "src/tensor/storage.h"

namespace hs {

/// `dtype` is what it shows as its own.
Tensor encoded_zeros(const Context& context, Shape shape, kernels::Encoding encoding,
                     DType dtype = DType::fp32);

/// fp32 elements whose upper halves are `halves`, which become their shadow. The lower are zeros.
Tensor split_over(const Tensor& halves, kernels::Encoding encoding);

kernels::Encoding encoding_of(const Tensor& tensor);
inline bool is_quantized(const Tensor& weight) { return has_blocks(encoding_of(weight)); }

/// For a kernel that reads or writes them as they are stored. Null if there is no tensor.
kernels::Stored stored(const Tensor& tensor);

/// All that holds its elements, as plain tensors of bits.
std::vector<Tensor> stored_parts(const Tensor& tensor);

/// The tensor itself if it is plain and of that type, and else a copy that is.
Tensor plain(const Tensor& tensor, DType dtype);

inline constexpr int64_t kPieceSize = 1 << 21;

/// Calls `visit(piece, first)` for flat views that cover `tensor`, each small enough to be copied.
template <class Visit>
void for_each_piece(const Tensor& tensor, const Visit& visit) {
  for (int64_t first = 0; first < tensor.size(); first += kPieceSize) {
    visit(view_of(tensor, {std::min(kPieceSize, tensor.size() - first)}, first), first);
  }
}

// For storage.cpp.
void decode(const Tensor& from, const Tensor& to);
void encode(const Tensor& from, const Tensor& to);
/// A fresh copy, in memory that stays with the storage: whoever has its address may still read it.
Tensor decoded_copy(const Tensor& tensor);

}  // namespace hs
