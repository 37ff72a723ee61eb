#include "halfstep/tokenizer.h"

#include <utility>

#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/formats/text_file.h"
#include "src/tokenizer/encoder.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

using Ids = std::vector<int32_t>;

TakeIds appending_to(Ids& ids) {
  return [&ids](std::span<const int32_t> run) { ids.insert(ids.end(), run.begin(), run.end()); };
}

void check_id(int32_t id, int64_t vocab_size) {
  require(id >= 0 && id < vocab_size, "Tokenizer", "id ", id, " is outside a vocabulary of ",
          vocab_size);
}

}  // namespace

Tokenizer::Tokenizer(TokenizerRules rules) {
  add_turn_end(rules);
  rules_ = std::make_shared<const TokenizerRules>(std::move(rules));
}

Tokenizer tokenizer_with(TokenizerRules rules) { return Tokenizer{std::move(rules)}; }

Tokenizer Tokenizer::from_file(const std::filesystem::path& path) {
  if (path.filename() == kTokenizerJson) return from_folder(path.parent_path());
  return Tokenizer{parse_tokenizer(read_document(path, limits::kTokenizerBytes), path)};
}

void Tokenizer::save(const std::filesystem::path& path) const {
  write_whole_file(path, rules_->json);
}

void Tokenizer::save_to_folder(const std::filesystem::path& folder) const {
  save(folder / kTokenizerJson);
  write_tokenizer_files(*rules_, folder);
}

Tokenizer::Kind Tokenizer::kind() const { return rules_->kind; }

int64_t Tokenizer::vocab_size() const { return std::ssize(rules_->texts); }

const std::string& Tokenizer::token_text(int32_t id) const {
  check_id(id, vocab_size());
  return rules_->spellings[id];
}

bool Tokenizer::is_special(int32_t id) const {
  const auto found = rules_->added.find(token_text(id));
  return found != rules_->added.end() && found->second.special;
}

const SpecialTokens& Tokenizer::special_tokens() const { return rules_->special; }

const Ids& Tokenizer::end_tokens() const { return rules_->end_tokens; }

const ConfigTokenIds& Tokenizer::config_token_ids() const { return rules_->config_ids; }

const std::optional<std::string>& Tokenizer::chat_template() const { return rules_->chat_template; }

void Tokenizer::encode(std::string_view text, const TakeIds& take) const {
  const PostProcessor& around = rules_->post_processor;
  if (!around.prefix().empty()) take(around.prefix());
  encode_in_runs(*rules_, text, take);
  if (!around.suffix().empty()) take(around.suffix());
}

Ids Tokenizer::encode(std::string_view text) const {
  Ids ids;
  encode(text, appending_to(ids));
  return ids;
}

Ids Tokenizer::encode_plain(std::string_view text) const {
  Ids ids;
  encode_in_runs(*rules_, text, appending_to(ids));
  return ids;
}

EncodedInput Tokenizer::encode_input(std::string_view text, std::optional<std::string_view> pair,
                                     std::optional<int64_t> max_length) const {
  const Ids second = pair ? encode_plain(*pair) : Ids{};
  return rules_->post_processor.apply(encode_plain(text),
                                      pair ? std::optional{std::span{second}} : std::nullopt,
                                      max_length, rules_->truncates_start);
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  if (ids.empty() || rules_->pre_tokenizer.byte_level()) return decode_continuation(ids);
  std::string first = token_text(ids[0]);
  if (rules_->added.contains(first)) first = rules_->found_as(rules_->added.at(first));
  std::string text = rules_->decoder.decode(first, true) + decode_continuation(ids.subspan(1));
  rules_->decoder.strip_start(text);
  return rules_->cleans_up_spaces ? cleaned_up(std::move(text)) : text;
}

std::string Tokenizer::decode_continuation(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    check_id(id, vocab_size());
    text += rules_->texts[id];
  }
  return text;
}

}  // namespace hs
