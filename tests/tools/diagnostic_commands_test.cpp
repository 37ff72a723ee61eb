#include <gmock/gmock.h>

#include "tests/support/command_test.h"

namespace hs::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::vector<std::string> names_in(const Json& rows) {
  std::vector<std::string> names;
  for (const Json& row : rows) names.push_back(row.at("name"));
  return names;
}

class DiagnosticTest : public CommandTest {
 protected:
  static std::string compare(const std::string& more) {
    return "halfstep compare " + small_model() + "--set train.steps=6 --seconds 0.01 " + more;
  }

  static std::string on_device(const std::string& command) {
    return "halfstep " + command + " --device " + to_string(device());
  }

  Json json_of(const std::string& command) const {
    EXPECT_EQ(shell(command + " --json"), 0) << text("stderr");
    return Json::parse(text("stdout"));
  }
};

HS_SUITE(Commands, DiagnosticTest, kBackends);

TEST_P(Commands, CompareRunsEveryVariantFromTheSameStart) {
  const Json result = json_of("HALFSTEP_KERNELS=reference " + compare("--opt-levels"));
  std::vector<std::string> expected{"vanilla", "fp32", "fp16 O1", "fp16 O2", "fp16 O3"};
  if (has(Precision::bf16)) expected.insert(expected.end(), {"bf16 O1", "bf16 O2", "bf16 O3"});
  if (device().is_cuda() && has(Precision::tf32)) expected.insert(expected.begin() + 2, "tf32");
  if (is_hopper()) expected.emplace_back("fp8");
  const Json& rows = result.at("variants");
  ASSERT_EQ(names_in(rows), expected);
  EXPECT_THAT(rows[0]["implementations"].dump(), Not(HasSubstr("\"fused\"")));
  EXPECT_THAT(rows[1]["implementations"].dump(), Not(HasSubstr("plain ops")));
  const double loss = rows[0].at("final_loss");
  EXPECT_NEAR(rows[1].at("final_loss"), loss, 1e-4);
  for (const Json& row : rows) {
    EXPECT_NEAR(row.at("final_loss"), loss, 0.02 * loss) << row["name"];
    EXPECT_LE(row["step_ms"].at("min"), row["step_ms"].at("median"));
    EXPECT_LE(row["step_ms"].at("median"), row["step_ms"].at("max"));
  }
  const Json& verdict = result.at("verdict");
  // 5 linear layers, each with one product forward and two backward. Hopper gathers the weights'.
  EXPECT_EQ(verdict.at("profile").at("matmul").at("launches"), is_hopper() ? 11 : 15);
  double shares = 0;
  for (const Json& share : verdict.at("shares")) shares += share.get<double>();
  EXPECT_NEAR(shares, 1, 1e-6);

  ASSERT_EQ(shell("train " + small_model() +
                  "--set 'train={steps: 6, out_dir: run}' --set amp.precision=fp32"),
            0);
  EXPECT_EQ(Json::parse(text("run/summary.json"))["final_loss"], rows[1]["final_loss"]);
}

TEST_P(Commands, CompareSaysWhenFp8DoesNotPay) {
  if (!has(Precision::fp8)) GTEST_SKIP() << "this GPU has no FP8";
  const Json result = json_of(compare("--set amp.precision=fp8"));
  EXPECT_EQ(names_in(result.at("variants")).back(), "fp8");
  EXPECT_THAT(result.at("verdict").dump(),
              testing::AllOf(HasSubstr("FP8 does not pay here"),
                             HasSubstr("All layers stay in bf16: too small")));
}

TEST_P(Commands, CompareForwardOnlyRunsNoBackward) {
  const Json result = json_of(compare("--forward-only"));
  EXPECT_EQ(result["verdict"].at("profile").at("matmul").at("launches"), 5);
  EXPECT_FALSE(result["verdict"]["profile"].contains("optimizer"));
  for (const Json& row : result.at("variants")) {
    EXPECT_NEAR(row.at("final_loss"), std::log(128), 0.1);
  }
}

TEST_P(Commands, CompareWritesAPageThatStandsAlone) {
  folder().write("<b>.yaml", "");
  ASSERT_EQ(shell("halfstep compare " + small_model("'<b>.yaml'") +
                  "--set train.steps=6 --seconds 0.01 --report page.html"),
            0);
  EXPECT_THAT(text("stdout"), testing::AllOf(HasSubstr("tokens/s"), HasSubstr("-bound")));
  const std::string page = text("page.html");
  for (const char* part : {"Throughput", "<rect", "Loss scale", "<polyline", "&#60;b&#62;.yaml"}) {
    EXPECT_THAT(page, HasSubstr(part));
  }
  for (const char* part : {"<b>", "http", "<script", "nan"}) {
    EXPECT_THAT(page, Not(HasSubstr(part)));
  }
  EXPECT_EQ(shell(compare("--report absent/page.html")), 2);
}

TEST_P(Commands, CompareReportsAVariantThatDiverges) {
  EXPECT_EQ(shell(compare("--set optimizer.lr=1e30")), 1);
  EXPECT_THAT(text("stdout"),
              testing::AllOf(
                  HasSubstr("no verdict"),
                  HasSubstr(has(Precision::bf16) ? "bf16 failed: step 2" : "fp16 failed: step")));
}

TEST_P(Commands, BenchTimesFusedBesideReference) {
  const Json norm =
      json_of(on_device("bench norm --batch 3 --seq-len 5 --width 40 --seconds 0.01"));
  ASSERT_EQ(norm.at("norm").at("rows").size(), 6);
  EXPECT_FALSE(norm.contains("adam"));
  const Json& row = norm["norm"]["rows"][0];
  EXPECT_LT(row.at("largest_difference").get<double>(), 1e-5);
  const double gigabytes =
      row["fused"].at("gb_per_s").get<double>() * row["fused"]["ms"]["median"].get<double>() / 1e3;
  EXPECT_NEAR(gigabytes * 1e9, 5 * 600 * 4, 1);
  EXPECT_GT(row.at("floor_ms").at("median").get<double>(), 0);

  const Json adam = json_of(on_device("bench adam --layers 3 --width 16 --eager --seconds 0.01"));
  EXPECT_EQ(names_in(adam.at("adam").at("rows")),
            (std::vector<std::string>{"whole step", "update alone"}));

  const Json amp =
      json_of(on_device("bench amp --width 64 --batch 16 --seconds 0.01")).at("amp").at("rows");
  EXPECT_EQ(names_in(amp), (std::vector<std::string>{"O0 fp32", "O1 fp16", "O2 fp16", "O3 fp16"}));
  for (const Json& level : amp) {
    EXPECT_LT(level["fused"].at("final_loss").get<double>(), 2);
    EXPECT_NEAR(level["fused"]["final_loss"], level["reference"]["final_loss"], 1e-3);
  }
  EXPECT_EQ(shell("halfstep bench norm --width 0"), 2);
  EXPECT_EQ(shell("halfstep bench --device tpu"), 2);
}

TEST_P(Commands, DoctorChecksEveryFusedKernel) {
  const Json report = json_of(on_device("doctor"));
  EXPECT_EQ(report.at("healthy"), true);
  EXPECT_EQ(report["device"]["id"], to_string(device()));
  EXPECT_EQ(report["device"]["tensor_core_types"].empty(), !device().is_cuda());
  EXPECT_EQ(report["cuda"]["status"] == "built_without_cuda", !HALFSTEP_WITH_CUDA);
  EXPECT_EQ(report["cuda"]["cudnn"].is_null(), !HALFSTEP_WITH_CUDA);
  EXPECT_EQ(report["parallel"]["mpi"] == "not built in", !HALFSTEP_WITH_MPI);
  EXPECT_EQ(report["parallel"]["nccl"].get<std::string>().starts_with("2."), HALFSTEP_WITH_NCCL);
  ASSERT_EQ(report.at("checks").size(), has(Precision::bf16) ? 18 : 12);
  for (const Json& check : report["checks"]) {
    EXPECT_LE(check.at("largest_difference").get<double>(), check.at("tolerance").get<double>())
        << check;
    EXPECT_THAT(check.at("implementation").get<std::string>(), Not(HasSubstr("plain ops")));
  }
}

TEST_P(Commands, DoctorFailsForAGpuThatWasAskedForAndIsNotThere) {
  EXPECT_EQ(shell("CUDA_VISIBLE_DEVICES= halfstep doctor --device cuda"), 1);
  EXPECT_THAT(text("stdout"),
              testing::ContainsRegex("status +(no_device|no_driver|built_without_cuda)"));
  EXPECT_THAT(text("stderr"), HasSubstr("cannot use cuda:0: "));
}

}  // namespace
}  // namespace hs::test
