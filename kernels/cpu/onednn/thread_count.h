#pragma once

#include <omp.h>

namespace hs::kernels::cpu::onednn {

/// oneDNN takes its number of threads from OpenMP's default for the calling thread. This sets that,
/// and then gives the program its own setting back.
class ThreadCount {
 public:
  explicit ThreadCount(int threads) { omp_set_num_threads(threads); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { omp_set_num_threads(outer_); }

 private:
  int outer_ = omp_get_max_threads();
};

}  // namespace hs::kernels::cpu::onednn
