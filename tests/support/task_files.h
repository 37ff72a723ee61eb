// Small models and records for the tasks preference, tag, embed and multi-label classify.
#pragma once

#include "tests/support/encoder_folders.h"

namespace hs::test {

inline void write_records(const ScratchFolder& scratch, const std::string& name,
                          const std::vector<nlohmann::json>& records) {
  std::string lines;
  for (const nlohmann::json& record : records) lines += record.dump() + '\n';
  scratch.write(name, lines);
}

/// The models `bert` and `llama`, and TASK.jsonl with 24 records of many lengths for each task.
inline void write_task_files(const ScratchFolder& scratch) {
  write_encoder(scratch, "bert", small_bert());
  write_encoder(scratch, "llama",
                {.norm = NormKind::rmsnorm,
                 .activation = Activation::swiglu,
                 .position = Position::rope,
                 .bias = false});
  std::map<std::string, std::vector<nlohmann::json>> files;
  for (int i = 0; i < 24; ++i) {
    const auto letter = static_cast<char>('a' + i);
    const std::string word(1 + (i % 3), letter);
    files["preference"].push_back({{"prompt", word + '?'},
                                   {"chosen", std::string(1 + (i % 5), '+')},
                                   {"rejected", std::string(1 + (i % 4), '-')}});
    files["embed"].push_back(
        {{"text", word}, {"positive", std::string(1 + (i % 4), letter) + '!'}});
    if (i % 2 == 0) files["embed"].back()["negative"] = std::to_string(i);
    files["tag"].push_back(
        {{"tokens", {i % 2 == 0 ? "X" : "Y", word}}, {"tags", {i % 2 == 0 ? "B-X" : "B-Y", "O"}}});
    nlohmann::json labels = nlohmann::json::array();
    if (i % 2 == 1) labels.push_back("plus");
    if (i % 4 >= 2) labels.push_back("star");
    files["classify"].push_back(
        {{"text", std::string(i % 2 * 2, '+') + std::string(i % 4 / 2 * 2, '*') + letter},
         {"labels", labels}});
  }
  for (const auto& [task, records] : files) write_records(scratch, task + ".jsonl", records);
}

/// The arguments of `train` for one of those files, with four records in a micro-batch.
inline std::string task_arguments(const std::string& task, Device device) {
  return task + ".yaml --model " + (task == "preference" ? "llama" : "bert") + " --data " + task +
         ".jsonl --set data.batch_size=4 --set optimizer.lr=0.01 --set amp.precision=fp32 --set "
         "model.dropout=0"
         " --set schedule='{kind: constant, warmup_fraction: 0}' --set lora.rank=0 --set "
         "train.deterministic=true --set device=" +
         to_string(device) + ' ';
}

inline const std::vector<std::string> kTasksWithFiles{"preference", "tag", "classify", "embed"};

}  // namespace hs::test
