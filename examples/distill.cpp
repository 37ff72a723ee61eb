// Distils a frozen classifier into a published model with a head of its own, through a task of the
// program's own. The run loads the student, gives it LoRA adapters, reads and batches the texts,
// and saves. The student is then exported, and its export gives the labels that its run gives.
//
//     distill [cpu|cuda [TEACHER STUDENT TEXTS OUT]]
//
// The two models must share a tokenizer. With no folders, it makes small models of its own.
#include <halfstep/halfstep.h>
#include <halfstep/run.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "device_argument.h"

namespace {

namespace fs = std::filesystem;
using hs::Tensor;

constexpr float kTemperature = 2;

struct Student {
  /// From the mean of the hidden states of each row's real tokens.
  Tensor logits(const hs::Batch& batch) const {
    const Tensor states = backbone->hidden_states(batch);
    const Tensor lengths = batch.find("lengths");
    if (!lengths) return head(hs::mean(states, 1));
    const Tensor places = hs::reshape(hs::arange(states.context(), states.dim(1)), {1, -1, 1});
    const Tensor is_real = hs::lt(places, hs::reshape(lengths, {-1, 1, 1}));
    return head(hs::div(hs::sum(hs::where(is_real, states, 0), 1), hs::sum(is_real, 1)));
  }

  std::shared_ptr<const hs::Backbone> backbone;
  hs::Linear head;
};

/// The cross-entropy between the two models' softened distributions, for each row.
Tensor soft_losses(const Tensor& student, const Tensor& teacher) {
  const Tensor wanted = hs::softmax(hs::scale(teacher, 1 / kTemperature));
  const Tensor given = hs::log_softmax(hs::scale(student, 1 / kTemperature));
  return hs::scale(hs::sum(hs::mul(wanted, given), 1), -kTemperature * kTemperature);
}

hs::Objective build(const hs::TaskModel& model, const hs::SavedModel& saved_teacher) {
  const std::vector<std::string>& labels = saved_teacher.labels();
  const Student student{
      model.backbone,
      {model.parameters, "student_head", model.backbone->config().dim, std::ssize(labels)}};
  hs::Objective objective{.predict = [=](const hs::Questions& questions) {
    std::vector<hs::Prediction> answers;
    for (const int32_t index : hs::argmax(student.logits(questions.batch)).to_ints()) {
      answers.push_back({{{"label", labels[index]}}});
    }
    return answers;
  }};
  if (!model.needs_loss) return objective;

  const auto teacher = saved_teacher.load(model.parameters / "teacher");
  (model.parameters / "teacher").freeze();  // so it is neither trained nor saved
  objective.loss = [=](const hs::Batch& batch) {
    return hs::mean_over_rows(soft_losses(student.logits(batch), teacher->logits(batch)), batch);
  };
  objective.metrics = [=](const hs::Batch& batch) {
    const Tensor same =
        hs::eq(hs::argmax(student.logits(batch)), hs::argmax(teacher->logits(batch)));
    return std::vector<hs::Metric>{{"agreement", hs::sum(same), hs::sum(hs::ge(same, 0))}};
  };
  return objective;
}

hs::Task distillation(const hs::SavedModel& teacher) {
  const auto encode = [](const hs::Record& record, hs::ExampleEncoder& encoder) {
    return encoder.input(record.text("text"));
  };
  return {.name = "distill",
          .schema = {.formats = {{.needed = {"text"}}}},
          .encode = encode,
          .ask = encode,
          .build = [teacher](const hs::TaskModel& model) { return build(model, teacher); }};
}

struct Paths {
  fs::path teacher;
  fs::path student;
  fs::path texts;
  fs::path out;
};

/// A small Llama with random weights stands in for a download.
void publish(const fs::path& folder, int64_t dim) {
  const hs::TransformerConfig config{.vocab_size = 256,
                                     .dim = dim,
                                     .layers = 1,
                                     .heads = 2,
                                     .norm = hs::NormKind::rmsnorm,
                                     .activation = hs::Activation::swiglu,
                                     .position = hs::Position::rope,
                                     .bias = false};
  const hs::Parameters parameters{hs::Context{hs::Device::cpu()}};
  hs::make_model(parameters, config);
  hs::export_to_hugging_face(folder, parameters, config, {hs::Tokenizer::bytes()});
}

/// The teacher learns whether a text is mostly of letters or mostly of digits.
Paths make_small_models(const fs::path& folder, const std::string& device) {
  const Paths paths{folder / "teacher", folder / "small", folder / "texts.csv", folder / "out"};
  publish(folder / "large", 64);
  publish(paths.student, 32);
  std::ofstream texts{paths.texts};
  texts << "text,label\n";
  for (int i = 0; i < 800; ++i) {
    for (int left = 9 + (i / 2 % 8); left > 0; --left) {
      const bool is_letter = (i % 2 == 0) != (left % 4 == 0);
      texts << static_cast<char>((is_letter ? 'a' : '0') + ((i / (left + 1)) % 6));
    }
    texts << (i % 2 == 0 ? ",letters\n" : ",digits\n");
  }
  texts.close();
  hs::train({.config = "classify.yaml",
             .overrides = {device, "model.init_from=" + (folder / "large").string(),
                           "data.path=" + paths.texts.string(), "optimizer.lr=3e-3",
                           "train.out_dir=" + paths.teacher.string()}});
  return paths;
}

}  // namespace

int main(int argc, char** argv) {
  const hs::Device device = device_argument(argc, argv);
  const std::string device_key = "device=" + hs::to_string(device);
  const fs::path scratch = fs::temp_directory_path() / ("distill-" + std::to_string(getpid()));
  const bool is_given = argc == 6;
  const Paths paths =
      is_given ? Paths{argv[2], argv[3], argv[4], argv[5]} : make_small_models(scratch, device_key);

  const hs::Task task = distillation(hs::SavedModel{paths.teacher});
  const hs::RunResult run = hs::train(
      {.config = "classify.yaml",
       .overrides = {device_key, "model.init_from=" + paths.student.string(),
                     "data.path=" + paths.texts.string(), "lora.rank=4", "optimizer.lr=3e-3",
                     "train.out_dir=" + (paths.out / "run").string()},
       .task = task});
  const hs::ModelOptions trained{.folder = run.folder, .device = device, .task = task};
  const float agreement = hs::evaluate(trained).metrics.at("agreement");

  hs::ModelOptions exported = trained;
  exported.folder = paths.out / "student";
  hs::export_model(trained, {.out = exported.folder});
  const auto labels_from = [&](const hs::ModelOptions& model) {
    std::vector<std::string> labels;
    for (const hs::Prediction& prediction : hs::predict(model, {.data = paths.texts})) {
      labels.push_back(prediction.at<std::string>("label"));
    }
    return labels;
  };
  const bool same_labels = labels_from(exported) == labels_from(trained);

  std::cout << "the student agrees with the teacher on " << 100 * agreement
            << "% of the held-out texts; its export gives " << (same_labels ? "the same" : "other")
            << " labels\n";
  fs::remove_all(scratch);
  return same_labels && (is_given || agreement > 0.95F) ? 0 : 1;
}
