#pragma once

#include <gmock/gmock.h>

#include <fmt/format.h>

#include "tests/support/encoder_folders.h"
#include "tests/support/train_test.h"

namespace hs::test {

/// For tests of what is read from a model's folder, and written to one.
class FolderTest : public TrainTest {
 protected:
  std::filesystem::path path_of(const std::string& name) const { return folder().path() / name; }
  Json json_in(const std::string& file) const { return Json::parse(text(file)); }

  /// Adds `members` to the object in a JSON file, which need not exist.
  void patch(const std::string& file, const std::string& members) const {
    Json json = exists(file) ? json_in(file) : Json::object();
    json.update(Json::parse(members));
    folder().write(file, json.dump());
  }

  testing::AssertionResult works(const std::string& command) const {
    if (shell(command) == 0) return testing::AssertionSuccess();
    return testing::AssertionFailure() << text("stderr");
  }

  testing::AssertionResult refuses(const std::string& command, const std::string& message) const {
    if (shell(command) == 2 && text("stderr").find(message) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << text("stderr");
  }

  double loss_of(const std::string& arguments, const std::string& precision = "fp32") const {
    EXPECT_TRUE(works(fmt::format("halfstep eval --json --precision {} --device {} {}", precision,
                                  to_string(device()), arguments)));
    return json_in("stdout")["loss"];
  }

  /// Writes `base`, a small Llama in bf16 over bytes and the tokens <user>, <assistant>, <eos> and
  /// <spare>, and `chats.jsonl`.
  void write_llama(bool is_tied = false,
                   const std::function<void(Parameters&)>& change = nullptr) const {
    std::filesystem::create_directories(path_of("tokenizer"));
    Tokenizer::bytes().save(path_of("tokenizer/tokenizer.json"));
    Json added;
    for (const char* token : {"<user>", "<assistant>", "<eos>", "<spare>"})
      added.push_back({{"id", 256 + added.size()}, {"content", token}, {"special", true}});
    patch("tokenizer/tokenizer.json", Json{{"added_tokens", added}}.dump());
    patch("tokenizer/config.json", R"({"eos_token_id": 258})");
    folder().write("tokenizer/chat_template.jinja",
                   "{% for m in messages %}<{{ m.role }}>{{ m.content }}<eos>{% endfor %}"
                   "{% if add_generation_prompt %}<assistant>{% endif %}");
    const TransformerConfig config{.vocab_size = 260,
                                   .dim = 64,
                                   .layers = 1,
                                   .heads = 1,
                                   .mlp_dim = 32,
                                   .norm = NormKind::rmsnorm,
                                   .activation = Activation::swiglu,
                                   .position = Position::rope,
                                   .bias = false,
                                   .tie_embeddings = is_tied};
    const Context host{Device::cpu()};
    Parameters parameters{host};
    make_model(parameters, config);
    for (const auto& [name, weight] : parameters.all()) {
      if (weight.rank() == 2) weight.copy_from(randn(host, weight.shape(), 0.2F));
    }
    if (change) change(parameters);
    export_to_hugging_face(path_of("base"), parameters, config,
                           {Tokenizer::from_folder(path_of("tokenizer")), DType::bf16});
    std::string chats;
    for (const auto& [animal, sound] : {std::pair{"cat", "miaow"}, {"dog", "woof"}}) {
      const Json messages{{{"role", "user"}, {"content", animal}},
                          {{"role", "assistant"}, {"content", sound}}};
      chats += Json{{"messages", messages}}.dump() + '\n';
    }
    folder().write("chats.jsonl", chats);
  }

  /// LoRA on those files, with one step for each epoch.
  static std::string tune(const std::string& more, const std::string& run = "run") {
    return fmt::format(
        "train --config lora.yaml --set model.init_from=base --set 'data={{path: chats.jsonl, "
        "seq_len: 32, batch_size: 1, val_fraction: 0}}' --set optimizer.lr=0.01 --set device={} "
        "--set amp.precision=fp32 --set train.out_dir={} {}",
        to_string(device()), run, more);
  }
};

}  // namespace hs::test
