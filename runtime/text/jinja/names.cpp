// What Jinja's compiler decides about names before a template runs. The template, and the body of
// each tag but `if`, is a frame with its own variables.
#include <fmt/format.h>

#include <set>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/syntax.h"

namespace logos::jinja {
namespace {

class Frame {
 public:
  Frame(Block& block, Frame* outer, Statement* function)
      : block_(block), outer_(outer), function_(function) {}

  /// Inner frames come last, since they see every name of this one, wherever it stands.
  void resolve() {
    visit(block_, /*is_conditional=*/false);
    for (Statement* statement : inner_) {
      for (Block& body : statement->blocks) resolve_inner(*statement, body);
    }
  }

 private:
  bool knows(std::string_view name) const {
    return names_.contains(name) || (outer_ != nullptr && outer_->knows(name));
  }

  void note_special_name(const std::string& name) const {
    for (const Frame* frame = this; frame != nullptr; frame = frame->outer_) {
      if (frame->names_.contains(name)) return;
      if (frame->function_ == nullptr) continue;
      frame->function_->uses_varargs |= name == "varargs";
      frame->function_->uses_kwargs |= name == "kwargs";
      frame->function_->uses_caller |= name == "caller";
    }
  }

  /// Under a condition, an unknown filter or test is a fault only when it is reached.
  void read(const Expression& expression, bool is_conditional) {
    const std::string& name = expression.text;
    if (expression.form == Expression::Name) {
      if (name == "self" && !knows(name)) throw unsupported("`self`", expression.line);
      if (is_among(name, "varargs kwargs caller")) {
        note_special_name(name);
      } else {
        names_.insert(name);
      }
    }
    const bool is_unknown = (expression.form == Expression::Filter && !is_filter(name)) ||
                            (expression.form == Expression::Test && !is_test(name));
    if (is_unknown && !is_conditional) {
      const char* what = expression.form == Expression::Filter ? "filter" : "test";
      throw Fault(fmt::format("there is no {} `{}`", what, name), expression.line);
    }
    for (const Expression& operand : expression.operands) {
      read(operand, is_conditional || expression.form == Expression::Conditional);
    }
  }

  void write(const Expression& target, bool is_conditional) {
    if (target.form == Expression::Attribute) return read(target, is_conditional);
    for (const Expression& each : target.operands) write(each, is_conditional);
    if (target.form != Expression::Name) return;
    if (target.text == "loop" && is_in_loop_) throw Fault("`loop` cannot be set", target.line);
    if (!is_conditional && !knows(target.text)) block_.hidden.push_back(target.text);
    names_.insert(target.text);
  }

  void declare(const Expression& target) { write(target, /*is_conditional=*/true); }

  void visit(Block& block, bool is_conditional) {
    for (Statement& statement : block.statements) {
      const std::vector<Expression>& expressions = statement.expressions;
      const Statement::Form form = statement.form;
      if (form == Statement::Set || form == Statement::Macro) {
        if (form == Statement::Set) read(expressions[1], is_conditional);
        write(expressions[0], is_conditional);
      } else if (form == Statement::For) {
        read(expressions[1], is_conditional);
      } else {
        const size_t first = form == Statement::With ? 1 : 0;
        for (size_t at = first; at < expressions.size(); at += first + 1) {
          read(expressions[at], is_conditional || form == Statement::If);
        }
      }
      if (form != Statement::If) {
        inner_.push_back(&statement);
        continue;
      }
      for (Block& branch : statement.blocks) visit(branch, /*is_conditional=*/true);
    }
  }

  void resolve_inner(Statement& statement, Block& body) {
    const std::vector<Expression>& expressions = statement.expressions;
    const bool is_function =
        statement.form == Statement::Macro || statement.form == Statement::CallBlock;
    Frame inner(body, this, is_function ? &statement : nullptr);
    inner.is_in_loop_ = is_in_loop_ || statement.form == Statement::For;
    for (const Expression& parameter : statement.parameters) inner.names_.insert(parameter.text);
    for (const Expression& parameter : statement.parameters) inner.read(parameter, false);
    if (statement.form == Statement::For && &body == statement.blocks.data()) {
      inner.declare(expressions[0]);
      inner.names_.insert("loop");
      if (expressions.size() > 2) Frame(inner).read(expressions[2], false);
    }
    for (size_t at = 0; statement.form == Statement::With && at < expressions.size(); at += 2) {
      inner.declare(expressions[at]);
    }
    inner.resolve();
  }

  Block& block_;
  Frame* outer_;
  Statement* function_;
  bool is_in_loop_ = false;
  std::set<std::string, std::less<>> names_;
  std::vector<Statement*> inner_;
};

}  // namespace

void resolve_names(Block& root) { Frame(root, nullptr, nullptr).resolve(); }

}  // namespace logos::jinja
