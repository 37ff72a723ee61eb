#include <gmock/gmock.h>

#include <sstream>

#include "run/logs/run_history.h"
#include "run/reports/progress_line.h"
#include "run/reports/svg_charts.h"
#include "run/training/devices.h"
#include "tests/support/train_test.h"

namespace hs::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

int count_of(const std::string& part, const std::string& text) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// Of the first `element` of a chart, in pixels.
std::vector<Point> points_of(const std::string& element, const std::string& chart) {
  std::istringstream stream{chart.substr(chart.find('"', chart.find('<' + element)) + 1)};
  std::vector<Point> points;
  char comma = 0;
  for (Point point{}; stream >> point.x >> comma >> point.y;) points.push_back(point);
  return points;
}

TEST(Charts, KeepASpikeAndAFaultAmongManyPoints) {
  Curve curve{"run", 1};
  for (int step = 1; step <= 200'000; ++step) curve.points.push_back({1.0 * step, 2});
  curve.points[123'456].y = 5;
  curve.points[77].y = NAN;
  const std::string chart = line_chart({curve}, {"step", "loss", true});
  EXPECT_LT(chart.size(), 20'000);
  EXPECT_EQ(count_of("class=\"fault\"", chart), 1);
  // The plot is 300 by 200 pixels from (64, 36), for steps to 200,000 and losses to 5.
  const Point top = std::ranges::min(points_of("polygon", chart), {}, &Point::y);
  EXPECT_NEAR(top.x, 64 + 300 * 0.61728, 1);
  EXPECT_EQ(top.y, 36);
  EXPECT_NEAR(points_of("polyline", chart).back().y, 36 + 200 * 0.6, 0.1);
}

TEST(Charts, StayInTheirFrameWhateverTheValues) {
  const std::vector<std::vector<double>> cases{{0},      {3e-4, 3e-4},   {-1, 1},   {1e-45, 3e38},
                                               {0.8, 6}, {1, 1.0000001}, {NAN, -7}, {-3e38, 3e38}};
  for (const std::vector<double>& values : cases) {
    Curve curve{"run", 20};
    for (const double y : values)
      curve.points.push_back({static_cast<double>(curve.points.size()), y});
    const std::string chart = line_chart({curve}, {"step", "loss"});
    EXPECT_LE(count_of("class=\"grid\"", chart), 12) << chart;
    const std::vector<Point> points = points_of("polyline", chart);
    EXPECT_EQ(points.size(), std::ranges::count_if(values, [](double y) { return y == y; }));
    for (const auto& [x, y] : points)
      EXPECT_TRUE(x >= 64 && x <= 364 && y >= 36 && y <= 236) << chart;
  }
  EXPECT_THAT(line_chart({{"run", 1, {{1, NAN}}}}, {"step", "loss"}), HasSubstr("fault"));
  EXPECT_EQ(line_chart({{"run", 1}}, {"step", "loss"}), "");
}

TEST(Timelines, FillGapsWithTheMeanStep) {
  const Timeline timeline{{{14, 4, 4}, {16, 2, 8}}, 100};
  EXPECT_EQ(timeline.at(5), 10);
  EXPECT_EQ(timeline.at(12), 22);
  EXPECT_EQ(timeline.at(15), 28);
  EXPECT_EQ(timeline.at(18), 36);
  EXPECT_EQ(Timeline({}, 100).at(3), 300);
  EXPECT_FALSE(Timeline({{4, 4, 0}}, 100).is_known());
}

TEST(ProgressLines, GiveTheRateWithoutPausesAndTheTimeLeftWithThem) {
  ProgressLine line;
  TrainProgress progress{{.loss = 2}, 4005, 1000, 2e12, 10e12};
  for (const double seconds : {0.0, 0.5, 0.5, 0.5, 2.5}) {
    ++progress.metrics.step;
    progress.metrics.seconds = seconds;
    line.add(progress);
    if (seconds == 0) {
      EXPECT_EQ(line.text(), "step 1/4005  loss 2.0000");
    }
  }
  EXPECT_EQ(line.text(), "step 5/4005  loss 2.0000  2000 tokens/s  40% of peak  1:06:40 left");
  progress.peak_flops = 0;
  line.add(progress);
  EXPECT_THAT(line.text(), Not(HasSubstr("peak")));
}

TEST(Peaks, AreThoseOfTheDataSheetsOrUnknown) {
  const GpuProperties a100{"NVIDIA A100-SXM4-80GB", 80, 0, 108, 1'410'000};
  EXPECT_NEAR(peak_flops(a100, Precision::bf16), 312e12, 0.5e12);
  EXPECT_NEAR(peak_flops(a100, Precision::tf32), 156e12, 0.5e12);
  EXPECT_NEAR(peak_flops(a100, Precision::fp32), 19.5e12, 0.1e12);
  EXPECT_NEAR(peak_flops({"NVIDIA H200", 90, 0, 132, 1'830'000}, Precision::fp16), 989e12, 1e12);
  EXPECT_EQ(peak_flops({"NVIDIA H20", 90, 0, 78, 1'980'000}, Precision::bf16), 0);
  EXPECT_EQ(peak_flops({"NVIDIA GeForce RTX 4090", 89, 0, 128, 2'520'000}, Precision::bf16), 0);
  EXPECT_EQ(peak_flops(Device::cpu(), Precision::fp32), 0);
}

HS_SUITE(StepFlops, TrainTest, kBackends);

TEST_P(StepFlops, AreThoseOfADryRunAtEveryStep) {
  for (const std::string graph : {"true", "false"}) {
    std::vector<TrainProgress> steps;
    const RunOptions options{
        .config = "tiny.yaml",
        .overrides = {"device=" + to_string(device()), "kernels.graph=" + graph,
                      "model={vocab_size: 32, dim: 16, layers: 1, heads: 2}",
                      "data={seq_len: 8, batch_size: 2, val_fraction: 0, synthetic: fixed_batch}",
                      "train={steps: 3, grad_accum: 4}",
                      "train.out_dir=" + (folder().path() / graph).string()},
        .log = nullptr,
        .on_step = [&](const TrainProgress& progress) { steps.push_back(progress); }};
    const double flops = dry_run(options).flops_per_step;
    hs::train(options);
    ASSERT_EQ(steps.size(), 3);
    EXPECT_THAT(steps, testing::Each(testing::Field(&TrainProgress::flops, flops)));
    if (is_hopper()) {
      EXPECT_THAT(steps[0].peak_flops, AllOf(testing::Gt(1e14), testing::Lt(1.2e15)));
    }
  }
}

class ReportTest : public TrainTest {
 protected:
  std::string page_of(const std::string& runs) const {
    EXPECT_EQ(shell("halfstep report " + runs + " --out page.html"), 0) << text("stderr");
    return text("page.html");
  }

  void write_run(const std::string& name, const std::string& config,
                 const std::string& lines) const {
    std::filesystem::create_directories(folder().path() / name);
    folder().write(name + "/config.yaml", config);
    folder().write(name + "/metrics.jsonl", lines);
  }
};

HS_SUITE(Report, ReportTest, kCpuOnly);

TEST_P(Report, ComparesRunsAndTheirTextStaysText) {
  write_story();
  const std::string settings =
      "--set data.path=story.txt --set 'train={steps: 4, eval_every: 2, eval_batches: 1}' "
      "--set model.dim=8 --set train.sample_prompts='<script>&' ";
  ASSERT_EQ(shell(train(settings + "&& mv run '<b>' && ") + train(settings + "--set seed=7")), 0)
      << text("stderr");
  ASSERT_EQ(shell("train --resume run --set train.steps=6 --set data.batch_size=2"), 0);

  const RunHistory history{folder().path() / "run"};
  EXPECT_EQ(history.tokens.at(6), 4 * 128 + 2 * 32);
  EXPECT_GT(history.seconds.at(6), history.seconds.at(4));
  EXPECT_EQ(count_of("\n", text("run/step_samples.jsonl")), 3);
  EXPECT_THAT(history.notes, testing::IsEmpty());

  const std::string page = page_of("'<b>' run/");
  EXPECT_EQ(count_of("<svg", page), 4);  // the loss three times, and the gradient's norm
  EXPECT_EQ(count_of("<polyline", page), 14);
  EXPECT_EQ(count_of("<svg", page_of("run")), 2);
  EXPECT_THAT(page, AllOf(HasSubstr("<td>seed</td><td>0</td><td>7</td>"),
                          HasSubstr("<td>run</td><td>6</td><td>0</td><td>576</td>"),
                          HasSubstr("<td>6</td><td>&#60;script&#62;&#38;</td>")));
  for (const char* part : {"<b>", "<script", "http", "src=", "model.dim"}) {
    EXPECT_THAT(page, Not(HasSubstr(part)));
  }
}

TEST_P(Report, TakesLiveAndBrokenRunsOfAnyTask) {
  write_run("a/run", "train: {steps: 9}",
            "{\"step\":1,\"loss\":2}\r\n\nnot ours\n{\"step\":2,\"loss\":null,\"skipped\":true}\n"
            "{\"step\":2,\"val_loss\":null}\n{\"step\":3,\"lo");
  write_run("b/run", "data: {path: b.txt}\ntrain: {sample_prompts: [p]}",
            "{\"step\":1,\"loss\":1}\n{\"step\":1,\"val_loss\":0.5,\"val_accuracy\":0.75}\n");
  folder().write("b/run/step_samples.jsonl",
                 R"({"step":1,"samples":[{"prompt":"p","text":"a\tb\u0001"}]})");
  write_run("later", "key_of_a_later_release: 1", "");
  const std::string page = page_of("a/run b/run ./a/run later");
  for (const char* part :
       {"<h1>3 runs", "<td>a/run</td><td>2 of 9</td><td>1</td>", "<td>not finite</td>",
        "<th>accuracy</th>", "<td>0.50000 at step 1</td><td>0.75000</td>", "a&#9;b\\x01",
        "a/run: lines of metrics.jsonl that cannot be read are left out (1)",
        "differ in data.path, so their losses", "later: its settings cannot be read"}) {
    EXPECT_THAT(page, HasSubstr(part));
  }
}

TEST_P(Report, ShowsTheLastConfusionMatrixWithItsLabelsAsText) {
  write_run("run", "",
            R"({"step":0,"val_loss":1,"confusion":{"labels":["a","b"],"counts":[[9,9],[9,9]]}})"
            "\n"
            R"({"step":1,"val_loss":2,"confusion":{"labels":["<i>","b"],"counts":[[3,1],[0,7]]}})"
            "\n");
  write_run("ragged", "", R"({"step":1,"confusion":{"labels":["a","b"],"counts":[[3,1],[0]]}})");
  const std::string page = page_of("run ragged");
  EXPECT_EQ(count_of("<table class=\"confusion", page), 1);
  EXPECT_THAT(page, testing::ContainsRegex("<tr><th>&#60;i&#62;</th><td[^>]*>3</td><td[^>]*>1</td>"
                                           "</tr>\n<tr><th>b</th><td></td><td[^>]*>7</td>"));
}

TEST_P(Report, TakesTheRunsOfEarlierReleases) {
  const std::string fixtures = "'" + absolute(tests_folder() / "fixtures").string() + "'/";
  EXPECT_THAT(page_of(fixtures + "format-1 " + fixtures + "format-2/run"),
              AllOf(HasSubstr("<td>format-1</td><td>12</td><td>0</td><td>384</td><td></td>"),
                    HasSubstr("2.4024 at step 12"), HasSubstr("it has stored no times")));
  ASSERT_EQ(shell("cp -r " + fixtures + "format-1 run"), 0);
  folder().write("run/summary.json", R"({"step_ms": 500, "ranks": 2})");
  const RunHistory history{folder().path() / "run"};
  EXPECT_EQ(history.seconds.at(12), 6);
  EXPECT_EQ(history.tokens.at(12), 768);
  EXPECT_THAT(history.notes, ElementsAre(HasSubstr("estimated from its median step")));
}

TEST_P(Report, NamesWhatIsNoRunAndReplacesOnlyAPage) {
  write_run("runs/a", "", "{\"step\":1,\"loss\":2}\n");
  write_run("checkpoint", "", "");
  ASSERT_EQ(shell("mkdir empty && mv checkpoint/metrics.jsonl checkpoint/checkpoint.json"), 0);
  const std::map<std::string, std::string> mistakes{
      {"absent --out a.html", "absent: there is no such folder"},
      {"empty --out a.html", "it holds no run"},
      {"runs --out a.html", "name them, as in runs/*"},
      {"checkpoint --out a.html", "this is one checkpoint"},
      {"runs/a/metrics.jsonl --out a.html", "this is a file"},
      {"runs/a --out runs/a/metrics.jsonl", "only a file whose name ends in .html"},
      {"runs/a --out absent/a.html", "there is no folder"}};
  for (const auto& [arguments, message] : mistakes) {
    EXPECT_EQ(shell("halfstep report " + arguments), 2) << arguments;
    EXPECT_THAT(text("stderr"), HasSubstr(message));
  }
  EXPECT_FALSE(exists("a.html"));
  for (int i = 0; i < 2; ++i) EXPECT_EQ(shell("halfstep report runs/* --out runs/a.html"), 0);
}

}  // namespace
}  // namespace hs::test
