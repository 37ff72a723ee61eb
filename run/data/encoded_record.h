// One record as an example, with what did not fit or was not taken as it stands.
#pragma once

#include <set>

#include "run/data/examples.h"
#include "run/data/labels.h"
#include "src/data/control_tokens.h"

namespace hs {

struct EncodedRecord {
  /// These two problems are completed with the length of the longest of all records.
  static constexpr const char* kNothingFits = "had to be dropped, since no counted token fits;";
  static constexpr const char* kCutDocument = "had to be cut short;";
  /// And one that starts so with the first `special_token` of all.
  static constexpr std::string_view kSpelledName = "spelled the name of a special token (";

  /// Nothing if the record is dropped.
  std::optional<Example> example;
  /// A hash of its texts, without any label.
  uint64_t content = 0;
  /// Each as it would follow "3 records".
  std::set<std::string> problems;
  /// The first whose name it spells.
  std::string special_token;
  /// The tokens of its longest document before any cut. Encoding may stop early past the cut.
  int64_t longest = 0;
  bool may_be_longer = false;
  bool is_cut = false;
  int64_t cut_completions = 0;
};

/// What the encoding of all records shares.
struct EncodingTools {
  explicit EncodingTools(const ExampleOptions& given);

  const ExampleOptions& options;
  DocumentEncoder documents;
  ControlTokens control_tokens;
  LabelFinder find_label;
};

/// Has `make` put the example together, and checks it. Several threads may share the tools.
EncodedRecord encode_record(const EncodingTools& tools,
                            const std::function<Example(ExampleEncoder&)>& make);

}  // namespace hs
