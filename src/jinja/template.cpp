#include "src/jinja/template.h"

#include <algorithm>
#include <deque>

#include "src/base/scoped_value.h"
#include "src/base/utf8.h"
#include "src/jinja/builtins.h"
#include "src/jinja/operators.h"
#include "src/jinja/printing.h"

namespace hs::jinja {
namespace {

using Type = Node::Type;

/// The top level, one pass of a loop, a macro's call or a captured block. `if` has none of its own.
struct Scope {
  Scope* parent;
  int64_t id;
  Variables variables{};
};

/// A macro or a loop, and the scope that it stands in, which may have ended when it is used.
struct Closure {
  const Node* node;
  int64_t scope;
};

/// Jinja tests a loop's condition only when it needs the item, which shows when the body changes a
/// namespace that the condition reads.
struct Loop {
  Closure closure;
  Items source;
  size_t tested = 0;
  Items passed{};
  size_t index = 0;
};

enum class Flow : uint8_t { onward, leave, skip };

class Interpreter {
 public:
  Interpreter(std::time_t now, int& line) : now_(now), line_(line) {}

  Rendering run(const Node& root, Variables variables) {
    scopes_.push_back({nullptr, 0, std::move(variables)});
    execute(root, result_.text);
    return std::move(result_);
  }

 private:
  /// After a Fault nothing runs, so the scope need not be closed then.
  template <class Work>
  auto in_new_scope(Scope& parent, const Work& work) {
    scopes_.push_back({&parent, ++scopes_opened_});
    auto result = work();
    scopes_.pop_back();
    return result;
  }

  Scope& scope() { return scopes_.back(); }

  Scope& scope_of(const Closure& closure) {
    const auto found = std::ranges::lower_bound(scopes_, closure.scope, {}, &Scope::id);
    if (found == scopes_.end() || found->id != closure.scope) {
      unsupported("a macro or a loop outside the block that it stands in");
    }
    return *found;
  }

  [[nodiscard]] ScopedValue<int> enter(const Node& node) {
    line_ = node.line;
    budget_.step();
    if (depth_ == limits::kTemplateDepth) {
      fail("its macros and blocks are nested more than ", limits::kTemplateDepth, " deep");
    }
    return {depth_, depth_ + 1};
  }

  // Statements.

  Flow execute(const Node& node, std::string& out) {
    const auto level = enter(node);
    const std::vector<Node>& children = node.children;
    switch (node.type) {
      case Type::block: return run_block(node, out);
      case Type::branch:
        for (size_t i = 0; i < children.size(); i += 2) {
          if (evaluate(children[i]).is_true()) return execute(children[i + 1], out);
        }
        break;
      case Type::loop: return run_loop(node, out);
      case Type::leave: return Flow::leave;
      case Type::skip: return Flow::skip;
      case Type::assign: assign(children[0], evaluate(children[1])); break;
      case Type::macro:
        scope().variables[node.name] = Value::handle(Kind::macro, macros_.size());
        macros_.push_back({&node, scope().id});
        break;
      default: print(node, out);
    }
    return Flow::onward;
  }

  void print(const Node& node, std::string& out) {
    const size_t begin = out.size();
    append_text(out, paid_for(evaluate(node.children[0])));
    if (node.type == Type::generation && &out == &result_.text)
      result_.marked.push_back({begin, out.size()});
  }

  Flow run_block(const Node& block, std::string& out) {
    for (const std::string& local : block.words) {
      budget_.step();
      scope().variables[local] = {};
    }
    for (const Node& child : block.children) {
      if (const Flow flow = execute(child, out); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Value paid_for(Value value) {
    budget_.spend(value.weight());
    return value;
  }

  Items iterate(const Value& value) {
    Items items = value.iterate();
    for (const Value& item : items)
      budget_.spend(value.is(Kind::string) ? item.weight() : sizeof(Value));
    return items;
  }

  void assign(const Node& target, const Value& value) {
    const auto level = enter(target);
    if (target.type == Type::variable) {
      scope().variables[target.name] = value;
    } else if (target.type == Type::tuple) {
      const Items items = iterate(value);
      if (items.size() != target.children.size()) {
        fail(items.size(), " values cannot be unpacked into ", target.children.size(), " names");
      }
      for (size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i]);
    } else {
      const Value object = evaluate(target.children[0]);
      if (!object.is(Kind::name_space)) object.reject("a namespace");
      if (target.type != Type::attribute) fail("only names can be assigned to");
      namespaces_[object.as_handle()][target.name] = value;
    }
  }

  Flow run_loop(const Node& node, std::string& out) {
    Items source = iterate(evaluate(node.children[1]));
    const Value handle = Value::handle(Kind::loop, loops_.size());
    Loop& loop = loops_.emplace_back(Loop{{&node, scope().id}, std::move(source)});
    budget_.spend(sizeof(Loop));
    bool has_finished_a_pass = false;
    for (size_t index = 0; reaches(loop, index); ++index) {
      loop.index = index;
      const Flow flow = in_new_scope(scope(), [&] {
        scope().variables["loop"] = handle;
        assign(node.children[0], Value{loop.passed[index]});
        return execute(node.children[3], out);
      });
      if (flow == Flow::leave) break;
      has_finished_a_pass |= flow == Flow::onward;
    }
    // Jinja also runs `else` if every pass ended in `break` or `continue`.
    if (has_finished_a_pass) return Flow::onward;
    return in_new_scope(scope(), [&] { return execute(node.children[4], out); });
  }

  /// Tests items until the loop has one at `index`.
  bool reaches(Loop& loop, size_t index) {
    const std::vector<Node>& parts = loop.closure.node->children;
    const bool takes_all = parts[2].value.is_true() && parts[2].type == Type::literal;
    while (loop.passed.size() <= index && loop.tested < loop.source.size()) {
      const Value& item = loop.source[loop.tested++];
      const auto passes = [&] {
        assign(parts[0], item);
        return evaluate(parts[2]).is_true();
      };
      if (takes_all || in_new_scope(scope_of(loop.closure), passes)) loop.passed.push_back(item);
    }
    return index < loop.passed.size();
  }

  // Expressions.

  Value evaluate(const Node& node) {
    const auto level = enter(node);
    const std::vector<Node>& children = node.children;
    switch (node.type) {
      case Type::literal: return node.value;
      case Type::variable: return look_up(node.name);
      case Type::capture: return in_new_scope(scope(), [&] { return capture(children[0]); });
      case Type::negation: return Value::boolean(!evaluate(children[0]).is_true());
      case Type::sign: return apply_sign(node.name, evaluate(children[0]));
      case Type::attribute: return attribute_of(evaluate(children[0]), node);
      case Type::choice: return evaluate(children[evaluate(children[1]).is_true() ? 0 : 2]);
      case Type::logical: {
        const Value left = evaluate(children[0]);
        return left.is_true() == (node.name == "or") ? left : evaluate(children[1]);
      }
      case Type::compare: return Value::boolean(holds(node));
      case Type::call: return call(node);
      case Type::filter:
      case Type::test: return filter_or_test(node);
      default: return combine(node);
    }
  }

  /// The expressions that need the values of all their children.
  Value combine(const Node& node) {
    Items parts;
    parts.reserve(node.children.size());
    for (const Node& child : node.children) parts.push_back(evaluate(child));
    line_ = node.line;
    switch (node.type) {
      case Type::binary: return arithmetic(node.name, parts[0], parts[1], budget_);
      case Type::item: return member_of(parts[0], parts[1]);
      case Type::slice: return slice_of(parts[0], parts[1], parts[2], parts[3], budget_);
      case Type::list: return Value::list(std::move(parts));
      case Type::tuple: return Value::sequence(Kind::tuple, std::move(parts));
      default: break;
    }
    Pairs pairs;
    for (size_t i = 0; i < parts.size(); i += 2) pairs.emplace_back(parts[i], parts[i + 1]);
    budget_.spend(pairs.size() * pairs.size());
    return Value::dict(pairs);
  }

  Value look_up(const std::string& name) {
    for (const Scope* each = &scope(); each; each = each->parent) {
      const auto found = each->variables.find(name);
      if (found != each->variables.end()) return found->second;
    }
    if (is_function(name)) return Value::function(name);
    for (const char* jinjas : {"cycler", "joiner", "lipsum", "self", "varargs", "kwargs"}) {
      if (name == jinjas) unsupported("the name ", name);
    }
    return Value::undefined(name);
  }

  Value capture(const Node& block) {
    std::string out;
    execute(block, out);
    return Value::string(std::move(out));
  }

  bool holds(const Node& comparison) {
    Value left = evaluate(comparison.children[0]);
    for (size_t i = 0; i < comparison.words.size(); ++i) {
      Value right = evaluate(comparison.children[i + 1]);
      if (!compare(comparison.words[i], left, right, budget_)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value attribute_of(const Value& object, const Node& attribute) {
    // After a dot, Python's own attribute comes before a dict's key.
    if (object.is(Kind::dict) && is_python_attribute(object, attribute.name)) {
      unsupported("the attribute ", attribute.name, " of a dict");
    }
    return member_of(object, attribute.value);
  }

  Value member_of(const Value& object, const Value& key) {
    if (!object.is(Kind::name_space, Kind::loop) || !key.is(Kind::string)) {
      return item_of(object, key, budget_);
    }
    budget_.spend(key.weight());
    if (object.is(Kind::loop)) return loop_member(loops_[object.as_handle()], key.as_string());
    const auto& members = namespaces_[object.as_handle()];
    const auto found = members.find(key.as_string());
    if (found == members.end()) return Value::undefined(shortened(key.as_string()));
    if (found->first.starts_with('_')) fail("the sandbox hides ", shortened(found->first));
    return found->second;
  }

  Value loop_member(Loop& loop, const std::string& name) {
    const auto index = static_cast<int64_t>(loop.index);
    if (name == "index0") return Value::integer(index);
    if (name == "index") return Value::integer(index + 1);
    if (name == "first") return Value::boolean(index == 0);
    if (name == "last") return Value::boolean(!reaches(loop, index + 1));
    if (name == "previtem") return index > 0 ? loop.passed[index - 1] : Value::undefined(name);
    if (name == "nextitem") {
      return reaches(loop, index + 1) ? loop.passed[index + 1] : Value::undefined(name);
    }
    if (name == "cycle" || name == "changed" || name.starts_with("depth"))
      unsupported("loop.", name);
    if (name != "length" && name != "revindex" && name != "revindex0") {
      return Value::undefined(shortened(name));
    }
    reaches(loop, loop.source.size());
    const int64_t length = std::ssize(loop.passed);
    return Value::integer(name == "length" ? length
                                           : length - index - (name == "revindex0" ? 1 : 0));
  }

  Call arguments_of(const Node& node, std::string_view name) {
    Call call{name, budget_};
    const size_t first_named = node.children.size() - node.words.size();
    for (size_t i = 1; i < first_named; ++i) call.positional.push_back(evaluate(node.children[i]));
    for (size_t i = 0; i < node.words.size(); ++i) {
      call.named.emplace_back(node.words[i], evaluate(node.children[first_named + i]));
    }
    line_ = node.line;
    return call;
  }

  Value filter_or_test(const Node& node) {
    const Value value = evaluate(node.children[0]);
    const Call call = arguments_of(node, node.name);
    return node.type == Type::filter ? apply_filter(value, call)
                                     : Value::boolean(apply_test(value, call));
  }

  Value call(const Node& node) {
    const Node& callee = node.children[0];
    if (callee.type != Type::attribute) return call_value(evaluate(callee), node);
    const Value object = evaluate(callee.children[0]);
    if (!is_python_attribute(object, callee.name)) {
      return call_value(member_of(object, callee.value), node);
    }
    const Call method = arguments_of(node, callee.name);
    budget_.spend(object.weight() + method.weight());
    return paid_for(call_method(object, method));
  }

  Value call_value(const Value& callee, const Node& node) {
    if (callee.is(Kind::macro)) return call_macro(macros_[callee.as_handle()], node);
    if (!callee.is(Kind::function)) callee.reject("a macro or a function");
    const Call function = arguments_of(node, callee.name());
    budget_.spend(function.weight());
    Value result = paid_for(call_function(function, now_));
    if (callee.name() != "namespace") return result;
    auto& members = namespaces_.emplace_back();
    for (const Value& pair : result.pairs()) {
      members[pair.items().front().as_string()] = pair.items().back();
    }
    return Value::handle(Kind::name_space, namespaces_.size() - 1);
  }

  Value call_macro(Closure closure, const Node& node) {
    const Node& macro = *closure.node;
    const std::vector<std::string>& names = macro.words;
    const std::vector<Parameter> parameters(names.begin(), names.end());
    const auto given = arguments_of(node, macro.name).match(parameters);
    return in_new_scope(scope_of(closure), [&] {
      // A default may use any parameter, so all are there before the first is worked out.
      for (size_t i = 0; i < names.size(); ++i)
        scope().variables[names[i]] = given[i].value_or(Value{});
      for (size_t i = 0; i < names.size(); ++i) {
        if (!given[i]) scope().variables[names[i]] = evaluate(macro.children[i]);
      }
      return capture(macro.children.back());
    });
  }

  std::time_t now_;
  int& line_;
  Rendering result_;
  Budget budget_;
  int depth_ = 0;
  std::deque<Scope> scopes_;
  int64_t scopes_opened_ = 0;
  // Values only point to these, so a namespace that holds itself is freed like any other.
  std::deque<std::map<std::string, Value>> namespaces_;
  std::deque<Loop> loops_;
  std::vector<Closure> macros_;
};

/// `work` keeps the number that it gets at the line where it is.
template <class Work>
auto naming_faults(const std::string& name, const Work& work) {
  int line = 1;
  try {
    return work(line);
  } catch (const Fault& fault) {
    refuse(name, "in line ", line, " of the template, ", fault.what());
  }
}

}  // namespace

Template::Template(std::string_view source, std::string name)
    : name_(std::move(name)),
      root_(naming_faults(name_, [&](int& line) { return parse(source, line); })) {}

Rendering Template::render(Variables variables, std::time_t now) const {
  return naming_faults(
      name_, [&](int& line) { return Interpreter{now, line}.run(root_, std::move(variables)); });
}

}  // namespace hs::jinja
