// As in Python, a name that a scope first meets in an assignment is the scope's own from its start.
// So a loop or a macro that reads it earlier finds it undefined, and not the caller's variable.
#include <set>
#include <utility>

#include "src/jinja/syntax.h"

namespace hs::jinja {
namespace {

using Type = Node::Type;

class ScopeAnalysis {
 public:
  explicit ScopeAnalysis(const ScopeAnalysis* parent) : parent_(parent) {}

  /// `owner` is the loop or the macro whose body `block` is, if any.
  void run(Node& block, Node* owner) {
    if (owner && owner->type == Type::loop) visit(owner->children.front());
    if (owner && owner->type == Type::macro) {
      names_.insert(owner->words.begin(), owner->words.end());
      for (size_t i = 0; i < owner->words.size(); ++i) visit(owner->children[i]);
    }
    visit(block);
    block.words = std::move(locals_);
    for (const auto& [body, its_owner] : inner_) ScopeAnalysis{this}.run(*body, its_owner);
  }

 private:
  bool knows(std::string_view name) const {
    return names_.contains(name) || (parent_ && parent_->knows(name));
  }

  void store(const std::string& name) {
    if (branches_ == 0 && !knows(name)) locals_.push_back(name);
    names_.insert(name);
  }

  void visit_target(Node& target) {
    if (target.type == Type::variable) return store(target.name);
    if (target.type != Type::tuple) return visit(target);
    for (Node& part : target.children) visit_target(part);
  }

  void visit(Node& node) {
    std::vector<Node>& children = node.children;
    switch (node.type) {
      case Type::variable: names_.insert(node.name); break;
      case Type::capture: inner_.emplace_back(&children.front(), nullptr); break;
      case Type::assign:
        visit(children[1]);
        visit_target(children[0]);
        break;
      case Type::macro:
        store(node.name);
        inner_.emplace_back(&children.back(), &node);
        break;
      case Type::loop:
        visit(children[1]);
        inner_.emplace_back(&children[3], &node);
        inner_.emplace_back(&children[4], nullptr);
        break;
      default:
        const int is_branch = node.type == Type::branch ? 1 : 0;
        branches_ += is_branch;
        for (Node& child : children) visit(child);
        branches_ -= is_branch;
    }
  }

  const ScopeAnalysis* parent_;
  std::set<std::string_view> names_;  // that this scope reads or assigns, outside its inner scopes
  std::vector<std::string> locals_;
  std::vector<std::pair<Node*, Node*>> inner_;
  int branches_ = 0;
};

}  // namespace

void find_locals(Node& root) { ScopeAnalysis{nullptr}.run(root, nullptr); }

}  // namespace hs::jinja
