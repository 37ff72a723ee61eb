#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "run/diagnostics/compare.h"
#include "src/base/text.h"
#include "src/tensor/context_state.h"

namespace hs {
namespace {

using kernels::Description;

/// Attention is matmuls too, and runs on the same units.
bool multiplies(const Description& what) {
  return std::string_view{what.kind} == "matmul" || std::string_view{what.kind} == "attention";
}

double ratio(double a, double b) { return b > 0 ? a / b : 0; }

double teraflops(const Cost& cost) { return ratio(cost.flops, cost.seconds) * 1e-12; }

/// Whether `a` was the quicker in every round but at most one, which a disturbance may have taken.
bool beats(const Timing& a, const Timing& b) {
  int lost = 0;
  for (size_t round = 0; round < a.blocks.size(); ++round) {
    if (a.blocks[round] >= b.blocks[round]) ++lost;
  }
  return lost <= 1;
}

std::string against(const Measurement& half, const Measurement& other) {
  const std::string figure = fmt::format(
      "{:.2f}x the speed of {}", speedup_in_turns(half.step, other.step), other.variant.name);
  const bool is_clear = beats(half.step, other.step) || beats(other.step, half.step);
  return is_clear ? figure : figure + " (within the spread)";
}

std::string headline(const std::vector<Measurement>& rows, const Measurement& fp32,
                     const Measurement& half) {
  std::string text = fmt::format("AMP is {} here: {} runs at {}",
                                 beats(half.step, fp32.step) ? "faster" : "not faster",
                                 half.variant.name, against(half, fp32));
  for (const Measurement& row : rows) {
    if (row.variant.amp.precision() == Precision::tf32 && !row.failure) {
      text += " and " + against(half, row);
    }
  }
  return text + '.';
}

/// Splits the step three ways. What its kernels do not fill is spent launching them.
Verdict apportion(const ProfiledMeasurement& half) {
  const double kernels = half.profile.total().seconds;
  const double whole = std::max(half.step.median, kernels);  // kernels overlap in the real step
  Verdict verdict{.launch_share = 1 - kernels / whole,
                  .matmul_share = half.profile.cost(multiplies).seconds / whole};
  verdict.memory_share = kernels / whole - verdict.matmul_share;
  if (verdict.launch_share < std::max(verdict.memory_share, verdict.matmul_share)) {
    verdict.bound = verdict.memory_share > verdict.matmul_share ? Bound::memory : Bound::matmul;
  }
  return verdict;
}

std::string breakdown(const Verdict& verdict, const ProfiledMeasurement& half) {
  return fmt::format(
      "The {} step is {}: {:.0f}% of it is matmuls and attention, {:.0f}% is kernels that stream "
      "memory, and {:.0f}% is the cost of starting {} launches.",
      half.variant.name, name_of(verdict.bound), 100 * verdict.matmul_share,
      100 * verdict.memory_share, 100 * verdict.launch_share, half.profile.total().launches);
}

std::string gains(const ProfiledMeasurement& fp32, const ProfiledMeasurement& half) {
  const auto speedup = [&](const auto& matches) {
    return ratio(fp32.profile.cost(matches).seconds, half.profile.cost(matches).seconds);
  };
  return fmt::format(
      "In {}, matmuls and attention run at {:.2f}x their fp32 speed (matmuls: {:.3g} against "
      "{:.3g} TFLOP/s), and the other kernels at {:.2f}x.",
      half.variant.name, speedup(multiplies), teraflops(half.profile.cost("matmul")),
      teraflops(fp32.profile.cost("matmul")), speedup(std::not_fn(multiplies)));
}

std::optional<std::string> remedy(const Config& config, Bound bound,
                                  const ProfiledMeasurement& half) {
  if (bound == Bound::launch) {
    const double each_us =
        1e6 * half.step.median / static_cast<double>(half.profile.total().launches);
    return fmt::format("A launch comes every {:.1f} us, and no precision shortens that; {}.",
                       each_us,
                       config.kernels.graph ? "a larger data.batch_size gives each more to do"
                                            : "kernels.graph=true replays them all in one call");
  }
  if (bound == Bound::matmul) return std::nullopt;
  const std::vector<std::string> kinds = half.profile.kinds();
  const auto dearest = std::ranges::find_if_not(
      kinds, [](const std::string& kind) { return multiplies({kind.c_str()}); });
  const char* advice = "";
  if (*dearest == "optimizer") {
    advice = "; its cost is the same at any batch, so a larger data.batch_size dilutes it";
  } else if (half.variant.amp.level() == OptLevel::O1) {
    advice = "; amp.opt_level=O2 halves the bytes of the residual stream";
  }
  return fmt::format("Of the kernels that stream memory, {} costs most, {:.3f} ms{}.", *dearest,
                     1e3 * half.profile.cost(*dearest).seconds, advice);
}

std::string name_size(const Config& config, int64_t size) {
  const TransformerConfig& model = config.model;
  if (size == model.dim) return "model.dim";
  if (size == model.dim + 2 * model.kv_width()) return "the width of qkv";
  if (size == 2 * model.mlp_width()) return "2 * model.mlp_dim";
  if (size == model.mlp_width()) return "model.mlp_dim";
  return size == config.data.seq_len ? "data.seq_len" : "model.dim / model.heads";
}

std::vector<std::string> awkward_sizes(const Config& config, const Profile& profile) {
  std::set<int64_t> sizes;
  for (const TimedLaunch& launch : profile.launches) sizes.insert(launch.what.awkward_size);
  sizes.erase(0);
  const Cost aligned = profile.cost([](const Description& what) {
    return what.kind == std::string_view{"matmul"} && what.awkward_size == 0;
  });
  std::vector<std::string> findings;
  for (const int64_t size : sizes) {
    const Cost cost =
        profile.cost([size](const Description& what) { return what.awkward_size == size; });
    findings.push_back(fmt::format(
        "{} is {}, not a multiple of 8, which misses the fast tensor-core kernels: its {} matmuls "
        "take {:.0f}% of the kernel time, at {:.3g} TFLOP/s{}; try {}.",
        name_size(config, size), size, cost.launches,
        100 * ratio(cost.seconds, profile.total().seconds), teraflops(cost),
        aligned.launches > 0 ? fmt::format(" against {:.3g} for the others", teraflops(aligned))
                             : "",
        kernels::round_up(size, 8)));
  }
  return findings;
}

/// Why a half type's matmuls are no faster than fp32's on this CPU, once for each such type.
std::vector<std::string> widened_types(const std::vector<Measurement>& rows) {
  std::set<std::string> findings;
  for (const Measurement& row : rows) {
    const DType dtype = row.variant.amp.dtype();
    for (const Implementation& used : row.implementations) {
      if (!is_half(dtype) || used.op != "matmul" || used.reason.empty()) continue;
      findings.insert(
          fmt::format("{} saves memory here, but no arithmetic: {}.", name_of(dtype), used.reason));
    }
  }
  return {findings.begin(), findings.end()};
}

/// `half` is the fastest variant in a half type.
std::string fp8_finding(const Config& config, const Measurement& fp8, const Measurement& half) {
  int rounded = 0;
  std::set<std::string> reasons;
  for (const Implementation& used : fp8.implementations) {
    if (used.name == "fp8") ++rounded;
    if (used.name == "bf16") reasons.insert(used.reason);
  }
  const bool pays = rounded > 0 && beats(fp8.step, half.step);
  std::string text = fmt::format("FP8 {} here: it runs at {}.", pays ? "pays" : "does not pay",
                                 against(fp8, half));
  if (!reasons.empty()) {
    text += fmt::format(" {} layers stay in bf16: {}.", rounded > 0 ? "Some" : "All",
                        listed(reasons, "; "));
  }
  if (config.device && !config.device->is_cuda()) text += " A CPU only imitates its rounding.";
  return text;
}

}  // namespace

Verdict judge(const Config& config, const std::vector<Measurement>& rows,
              const ProfiledMeasurement& fp32, const ProfiledMeasurement& half) {
  Verdict verdict = apportion(half);
  verdict.speedup_over_fp32 = speedup_in_turns(half.step, fp32.step);
  std::vector<std::string>& findings = verdict.findings;
  findings = {headline(rows, fp32, half), breakdown(verdict, half), gains(fp32, half)};
  if (const auto advice = remedy(config, verdict.bound, half)) findings.push_back(*advice);
  for (const Measurement& row : rows) {
    if (row.variant.amp.precision() == Precision::fp8 && !row.failure) {
      findings.push_back(fp8_finding(config, row, half));
    }
  }
  if (config.device && config.device->is_cuda()) {
    std::ranges::copy(awkward_sizes(config, half.profile), std::back_inserter(findings));
  } else {
    std::ranges::copy(widened_types(rows), std::back_inserter(findings));
  }
  for (const Implementation& used : half.implementations) {
    if (used.reason.empty() || used.op == "matmul" || used.op == "step") {
      continue;  // explained above
    }
    findings.push_back(
        fmt::format("In place of its fast kernel, {} got: {}.", used.op, to_string(used)));
  }
  return verdict;
}

}  // namespace hs
