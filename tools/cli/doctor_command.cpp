#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "halfstep/error.h"
#include "kernels/cpu/processor.h"
#include "run/diagnostics/kernel_checks.h"
#include "run/reports/table.h"
#include "src/base/text.h"
#include "src/distributed/rank_group.h"
#include "src/runtime/cuda_status.h"
#include "src/tensor/context_state.h"
#include "src/tensor/precision.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace hs {
namespace {

/// Of the types that Halfstep trains in.
std::vector<std::string> tensor_core_types(const std::optional<GpuProperties>& gpu) {
  using enum Precision;
  if (!gpu || gpu->architecture < 70) return {};
  std::vector<std::string> types;
  for (const Precision precision : {tf32, fp16, bf16, fp8}) {
    if (!why_gpu_lacks(gpu->architecture, precision)) types.emplace_back(name_of(precision));
  }
  return types;
}

Json parallel_json() {
  Json json{{"mpi", "not built in"}, {"nccl", "not built in"}, {"gpus", count_gpus()}};
  if constexpr (kWithMpi) json["mpi"] = mpi_version();
  try {
    if constexpr (kWithNccl) json["nccl"] = nccl_version();
  } catch (const InputError& error) {
    json["nccl"] = error.what();
  }
  return json;
}

Json cpu_json() {
  using namespace kernels::cpu;
  const auto matmul = [](DType dtype) {
    const auto [name, reason] = matmul_choice(dtype, false);
    return to_string(Implementation{"matmul", name, reason});
  };
  return {{"name", processor_name()},           {"threads", default_cpu_threads(1)},
          {"library", matmul_library()},        {"multiplies_bf16", multiplies_bf16()},
          {"fp32_matmul", matmul(DType::fp32)}, {"bf16_matmul", matmul(DType::bf16)}};
}

Json facts_json(const CudaStatus& status, Device checked) {
  const CudaVersions versions = cuda_versions();
  Json gpu = nullptr;
  if (status.gpu) {
    gpu = {{"name", status.gpu->name},
           {"architecture", status.gpu->architecture},
           {"memory_mib", status.gpu->memory_bytes >> 20}};
  }
  return {
      {"build",
       {{"version", HALFSTEP_VERSION},
        {"type", HALFSTEP_BUILD_TYPE},
        {"compiler", HALFSTEP_COMPILER},
        {"cpu_flags", HALFSTEP_CPU_FLAGS},
        {"cuda", kWithCuda},
        {"mpi", kWithMpi},
        {"nccl", kWithNccl},
        {"cuda_architectures", HALFSTEP_CUDA_ARCHITECTURES}}},
      {"cuda",
       {{"status", status.code},
        {"message", status.message},
        {"driver", or_null(versions.driver)},
        {"runtime", or_null(versions.runtime)},
        {"cublaslt", or_null(versions.cublaslt)},
        {"cudnn", or_null(versions.cudnn)}}},
      {"parallel", parallel_json()},
      {"cpu", cpu_json()},
      {"gpu", gpu},
      {"device",
       {{"id", to_string(checked)},
        {"name", Context{checked}.device_name()},
        {"tensor_core_types", tensor_core_types(checked.is_cuda() ? status.gpu : std::nullopt)}}}};
}

std::string plain(const Json& value) {
  if (value.is_string() ? value.get<std::string>().empty() : value.empty()) return "none";
  if (value.is_array()) return listed(value.get<std::vector<std::string>>());
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string facts_text(const Json& facts) {
  std::string text;
  for (const auto& section : facts.items()) {
    if (section.value().is_null()) continue;
    text += section.key() + '\n';
    for (const auto& fact : section.value().items()) {
      text += fmt::format("  {:<20}{}\n", fact.key(), plain(fact.value()));
    }
  }
  return text;
}

Json checks_json(const std::vector<KernelCheck>& checks) {
  Json list = Json::array();
  for (const KernelCheck& check : checks) {
    list.push_back(
        {{"op", check.op},
         {"dtype", name_of(check.dtype)},
         {"passed", check.passed()},
         {"implementation", check.implementation.name},
         {"reason", check.implementation.reason},
         {"largest_difference", check.error.empty() ? number(check.difference) : Json(nullptr)},
         {"tolerance", number(check.tolerance)},
         {"error", check.error}});
  }
  return list;
}

Table checks_table(const std::vector<KernelCheck>& checks) {
  Table table{{"kernel", "type", "result", "difference", "limit", "what ran"}};
  for (const KernelCheck& check : checks) {
    const bool ran = check.error.empty();
    table.push_back({check.op, std::string{name_of(check.dtype)}, check.passed() ? "ok" : "FAILED",
                     ran ? fmt::format("{:.1e}", check.difference) : "-",
                     fmt::format("{:.1e}", check.tolerance),
                     ran ? to_string(check.implementation) : check.error});
  }
  return table;
}

}  // namespace

int doctor_command(const DoctorArguments& arguments, Console& console) {
  ignore_kernels_variable(console);
  const std::optional<Device> asked = parse_device(arguments.device);
  const Device gpu = asked && asked->is_cuda() ? *asked : Device::cuda();
  const CudaStatus status = cuda_status(gpu.index);
  const Device checked = status.usable() ? asked.value_or(gpu) : Device::cpu();
  const std::vector<KernelCheck> checks = check_kernels(checked);

  // A machine without a GPU is healthy; one whose GPU cannot be used is not.
  const bool gpu_expected =
      asked ? asked->is_cuda() : status.gpu || status.code == "driver_too_old";
  const bool gpu_failed = gpu_expected && !status.usable();
  const bool healthy = !gpu_failed && std::ranges::all_of(checks, &KernelCheck::passed);

  Json facts = facts_json(status, checked);
  if (arguments.json) {
    facts.update({{"checks", checks_json(checks)}, {"healthy", healthy}});
    std::cout << to_document(facts);
  } else {
    std::cout << facts_text(facts) << '\n' << to_text(checks_table(checks), SIZE_MAX);
  }
  if (gpu_failed) console.error("cannot use " + to_string(gpu) + ": " + status.message);
  return healthy ? 0 : 1;
}

}  // namespace hs
