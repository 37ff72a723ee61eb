#include <sys/mman.h>

#include <cstring>
#include <utility>

#include "src/runtime/backend.h"

namespace hs {
namespace {

/// Hands out addresses with no memory behind them, and does no work.
class DryRunBackend : public Backend {
 public:
  explicit DryRunBackend(std::shared_ptr<Backend> real) : real_(std::move(real)) {}

  std::string name() const override { return real_->name(); }
  int64_t free_bytes() const override { return real_->free_bytes(); }

  Memory allocate(int64_t bytes) override {
    void* address =
        mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) return nullptr;
    return {static_cast<std::byte*>(address), [bytes](std::byte* start) { munmap(start, bytes); }};
  }

  Memory allocate_mapped(int64_t bytes) override { return real_->allocate_mapped(bytes); }
  bool reaches(const void* /*address*/) const override { return true; }
  void upload(void* /*to*/, const void* /*from*/, int64_t /*bytes*/) override {}
  void upload_parts(void* /*to*/, int64_t /*bytes*/, const PartReader& /*read*/) override {}
  void download(void* to, const void* /*from*/, int64_t bytes) override {
    if (bytes > 0) std::memset(to, 0, bytes);
  }
  void synchronize() override {}
  std::unique_ptr<Fence> make_fence() override { return std::make_unique<Fence>(); }
  Command compile(std::vector<Command> /*commands*/) override {
    return [] {};
  }

 private:
  std::shared_ptr<Backend> real_;
};

}  // namespace

std::shared_ptr<Backend> make_dry_run_backend(std::shared_ptr<Backend> real) {
  return std::make_shared<DryRunBackend>(std::move(real));
}

}  // namespace hs
