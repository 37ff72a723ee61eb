// Makes records of a file's rows, each in the format that it fits.
#include <algorithm>
#include <iterator>
#include <utility>

#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/data/record_row.h"
#include "src/runtime/all_cores.h"

namespace hs {
namespace {

using Formats = std::vector<RecordFormat>;

/// Each once, in the schema's order.
Names our_names(const RecordSchema& schema) {
  Names names;
  const auto add = [&](const Names& more) {
    std::ranges::copy_if(more, std::back_inserter(names), [&](const std::string& name) {
      return std::ranges::count(names, name) == 0;
    });
  };
  for (const Formats* formats : {&schema.formats, &schema.questions}) {
    for (const RecordFormat& format : *formats) {
      add(format.needed);
      add(format.optional);
    }
  }
  add(schema.shared);
  add({"id"});
  return names;
}

/// Those that need one of the `fields`, or else those that may have one, or else all.
Formats named_among(const Formats& all, const RecordFields& fields) {
  const auto is_named = [&](const std::string& name) { return fields.contains(name); };
  for (const auto names : {&RecordFormat::needed, &RecordFormat::optional}) {
    Formats named;
    std::ranges::copy_if(all, std::back_inserter(named), [&](const RecordFormat& format) {
      return std::ranges::any_of(format.*names, is_named);
    });
    if (!named.empty()) return named;
  }
  return all;
}

/// Without those that only need some of what another needs.
Formats fullest_of(const Formats& all) {
  Formats fullest = all;
  std::erase_if(fullest, [&](const RecordFormat& format) {
    return std::ranges::any_of(all, [&](const RecordFormat& other) {
      const auto is_in_other = [&](const std::string& name) {
        return std::ranges::count(other.needed, name) > 0;
      };
      return other.needed.size() > format.needed.size() &&
             std::ranges::all_of(format.needed, is_in_other);
    });
  });
  return fullest;
}

Formats formats_for(const RecordOptions& options) {
  const RecordSchema& schema = options.schema;
  const Names known = our_names(schema);
  for (const auto& [ours, theirs] : options.fields) {
    require(std::ranges::count(known, ours) > 0, "data.fields", in_quotes(ours), " is not one of ",
            listed(known), "; our name comes first, as in ", schema.example);
  }
  const Formats& all =
      options.with_answers || schema.questions.empty() ? schema.formats : schema.questions;
  require(!all.empty() && std::ranges::none_of(all, &Names::empty, &RecordFormat::needed),
          "RecordSchema", "it needs a format, and each format needs a field");
  return named_among(all, options.fields);
}

using TakeRecord = std::function<void(const Record&)>;

int64_t bytes_in(const Field& field) {
  auto bytes = static_cast<int64_t>(sizeof field + field.text.size());
  for (const Field& item : field.items) bytes += bytes_in(item);
  return bytes;
}

class RecordMaker {
 public:
  RecordMaker(const std::string& file, const RecordOptions& options, const RecordStages& stages)
      : source_(std::make_shared<RecordSource>(RecordSource{file, options})),
        options_(options),
        stages_(stages),
        formats_(formats_for(options)) {
    Names optional = options.schema.shared;
    optional.emplace_back("id");
    for (const RecordFormat& format : formats_)
      std::ranges::copy(format.optional, std::back_inserter(optional));
    for (const std::string& ours : optional) {
      const bool is_of_a_message = ours == "role" || ours == "content";
      if (options.fields.contains(ours) && !is_of_a_message) unseen_.push_back(ours);
    }
  }

  bool is_header(const Names& cells) const {
    const auto is_there = [&](const std::string& ours) {
      return std::ranges::any_of(source_->candidates(ours),
                                 [&](const std::string& name) { return is_among(cells, name); });
    };
    return std::ranges::any_of(formats_, [&](const RecordFormat& format) {
      return std::ranges::all_of(format.needed, is_there);
    });
  }

  void add(Row row) {
    is_table_ = row.is_of_table;
    group_bytes_ += bytes_in(row.values);
    blaming_line(row.line, [&] {
      add_records({source_, std::make_shared<const Field>(std::move(row.values)), row.line});
    });
  }

  void take_group() {
    std::vector<Pending> group = std::exchange(group_, {});
    group_bytes_ = 0;
    on_all_cores(std::ssize(group), [&](int64_t i) { prepare(group[i]); });
    for (Pending& record : group) {
      blaming_line(record.row->line, record.take);
      constexpr size_t kMostListed = 1000;
      if (ignored_.size() <= kMostListed) ignored_.merge(record.ignored);
    }
  }

  void end_group(bool is_idle) {
    take_group();
    if (stages_.end_group) stages_.end_group(is_idle);
  }

  IgnoredFields finish() && {
    require(has_records_, source_->file, "it holds no records");
    if (unseen_.empty()) return std::move(ignored_);
    refuse(source_->file, "data.fields names ", in_quotes(source_->theirs(unseen_.front())),
           ", which no record has");
  }

 private:
  struct Pending {
    std::shared_ptr<RecordRow> row;
    std::function<void()> take{};
    IgnoredFields ignored{};
  };

  /// It may be the real cause of another error.
  std::string possible_typo() const {
    if (unseen_.empty() || !has_records_) return "";
    return ". Also, data.fields names " + in_quotes(source_->theirs(unseen_.front())) +
           ", which no record has had so far";
  }

  void blaming_line(int64_t line, const std::function<void()>& work) const {
    try {
      work();
    } catch (const InputError& error) {
      if (std::string_view{error.what()}.starts_with(source_->file + ':')) throw;
      refuse(concatenate(source_->file, ':', line), error.what(), possible_typo());
    }
  }

  /// An error waits for the record's turn.
  void prepare(Pending& record) const {
    try {
      choose_format(record.row);
      record.take = stages_.prepare(Record{record.row});
    } catch (const InputError&) {
      record.take = [error = std::current_exception()] { std::rethrow_exception(error); };
      return;
    }
    record.ignored = record.row->ignored_in_messages;
    for (const auto& [name, field] : record.row->unread()) record.ignored.insert(name);
  }

  void add_records(RecordRow row) {
    if (const Field* list = row.shared_list()) {
      for (size_t i = 0; i < list->items.size(); ++i) {
        row.items[list] = i;
        add_records(row);
      }
      return;
    }
    has_records_ = true;
    std::erase_if(unseen_, [&](const std::string& ours) { return row.find(*row.values, ours); });
    group_.push_back({std::make_shared<RecordRow>(std::move(row))});
    constexpr size_t kGroupRecords = 2048;
    constexpr int64_t kGroupBytes = 4 << 20;
    if (!stages_.in_parallel || group_.size() == kGroupRecords || group_bytes_ > kGroupBytes)
      end_group(false);
  }

  void choose_format(const std::shared_ptr<RecordRow>& row) const {
    const Formats fitting = fullest_of(named_among(formats_of(*row), options_.usual_fields));
    row->format = fitting.back();
    row->is_chosen = std::ranges::any_of(
        row->format.needed, [&](const std::string& ours) { return source_->is_renamed(ours); });
    if (fitting.size() == 1 || is_text_spare(*row, fitting)) return;
    const std::string& name = fitting.back().needed.front();
    throw input_error("the record fits more than one format: ", describe(fitting, ", and "),
                      "; choose one with data.fields, such as {", name, ": ", source_->theirs(name),
                      "}");
  }

  /// Data sets often carry, beside a record's parts, a text that was put together from them.
  bool is_text_spare(RecordRow row, const Formats& fitting) const {
    if (fitting.size() > 2 || fitting.front().needed != Names{"text"}) return false;
    if (!options_.with_answers) return true;
    const std::string text = row.text("text");
    const Document parts = Record{std::make_shared<RecordRow>(std::move(row))}.document();
    return !parts.messages.empty() && text.find(parts.messages.back().content) != std::string::npos;
  }

  std::string describe(const Formats& formats, std::string_view between) const {
    Names descriptions;
    for (const RecordFormat& format : formats) {
      Names names;
      for (const std::string& ours : format.needed)
        names.push_back(in_quotes(source_->theirs(ours)));
      descriptions.push_back(listed(names, " with "));
    }
    return listed(descriptions, between);
  }

  /// At least one. A table has every column in every row, so those that are empty do not count. A
  /// null is an empty question, so that every record gets its prediction.
  Formats formats_of(const RecordRow& row) const {
    const auto is_there = [&](const std::string& ours) {
      return options_.with_answers ? row.peek(ours) : row.find(*row.values, ours);
    };
    const auto is_empty = [&](const std::string& ours) { return is_there(ours)->is_empty(); };
    Formats fitting;
    Formats filled;
    for (const RecordFormat& format : formats_) {
      if (!std::ranges::all_of(format.needed, is_there)) continue;
      fitting.push_back(format);
      if (!std::ranges::all_of(format.needed, is_empty)) filled.push_back(format);
    }
    if (!fitting.empty()) return filled.empty() ? Formats{fitting.front()} : filled;
    if (options_.with_answers && options_.fields.empty()) refuse_preferences(row);
    throw input_error("the record has ", names_in(*row.values), ", but needs ",
                      describe(formats_, ", or "), "; data.fields gives other names, as in ",
                      options_.schema.example, advice_on(*row.values));
  }

  std::string advice_on(const Field& values) const {
    if (is_table_) return ", and data.columns names the columns of a table that has no header";
    const auto is_nested = [](const Field& field) { return !field.items.empty(); };
    return std::ranges::any_of(values.items, is_nested)
               ? ", with dots for what is nested, as in answers.text"
               : "";
  }

  std::shared_ptr<const RecordSource> source_;
  const RecordOptions& options_;
  const RecordStages& stages_;
  Formats formats_;
  Names unseen_;  // of the optional fields that the options name, where a typo would go unnoticed
  std::vector<Pending> group_;
  int64_t group_bytes_ = 0;
  IgnoredFields ignored_;
  bool has_records_ = false;
  bool is_table_ = false;
};

IgnoredFields read_in_stages(const InputFile& file, const RecordOptions& options,
                             const RecordStages& stages) {
  RecordMaker maker{file.path(), options, stages};
  try {
    read_rows(file, {.is_header = [&](const Names& cells) { return maker.is_header(cells); },
                     .take = [&](Row row) { maker.add(std::move(row)); },
                     .columns = options.columns,
                     // So that predictions line up with a table's rows.
                     .takes_empty_values = !options.with_answers,
                     .idle = [&] { maker.end_group(true); }});
  } catch (const InputError&) {
    maker.take_group();  // whose faults come earlier in the file
    throw;
  }
  maker.take_group();
  IgnoredFields ignored = std::move(maker).finish();
  if (stages.end_group) stages.end_group(false);
  return ignored;
}

RecordStages one_at_a_time(const TakeRecord& take) {
  const auto prepare = [&take](const Record& record) {
    take(record);
    return [] {};
  };
  return {prepare, false};
}

}  // namespace

IgnoredFields read_record_file(const InputFile& file, const RecordOptions& options,
                               const TakeRecord& take) {
  return read_in_stages(file, options, one_at_a_time(take));
}

IgnoredFields for_each_record(const DataFiles& files, const RecordOptions& options,
                              const RecordStages& stages) {
  if (files.are_tokens) refuse(files.inputs.front().path().native(), "a token file has no records");
  IgnoredFields ignored;
  for (const InputFile& file : files.inputs) ignored.merge(read_in_stages(file, options, stages));
  return ignored;
}

IgnoredFields for_each_record(const DataFiles& files, const RecordOptions& options,
                              const TakeRecord& take) {
  return for_each_record(files, options, one_at_a_time(take));
}

void for_first_records(const DataFiles& files, const RecordOptions& options,
                       const TakeRecord& take) {
  struct Enough {};
  int left = 1000;
  try {
    for_each_record(files, options, [&](const Record& record) {
      take(record);
      if (--left == 0) throw Enough{};
    });
  } catch (const Enough&) {
    return;
  }
}

std::string describe_ignored(const IgnoredFields& names) {
  Names shown;
  for (const std::string& name : names) shown.push_back(printable(in_quotes(name)));
  return "ignored fields: " + listed(shown, ", ", 50);
}

void read_records(const std::filesystem::path& path, const RecordOptions& options,
                  const TakeRecord& take, const Logger& log) {
  const IgnoredFields ignored = for_each_record(find_data_files(path, log), options, take);
  if (!ignored.empty()) inform(log, describe_ignored(ignored));
}

}  // namespace hs
