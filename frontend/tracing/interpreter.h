// Runs a program's sentences. Scalars are evaluated on the spot; tensors become nodes of the graph.
#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "frontend/reading/program.h"
#include "frontend/tracing/builder.h"
#include "frontend/tracing/outside.h"

namespace logos::frontend {

struct Variable {
  Value value;
  bool is_computed = false;  ///< Its value is neither a literal nor a declaration.
  bool is_read = false;
  bool is_changed = false;
  bool is_argument = false;  ///< A tensor that was passed in, and not as state.
  bool is_poisoned = false;  ///< The sentence that should have set it failed.
  TensorRef first_state{};   ///< For declared state, the version that the run starts from.
  std::string state_name{};
  DType format = DType::F32;  ///< As it was declared. Each new value is rounded to it.
  Span origin{};              ///< For a named dimension, the argument that it was taken from.
};
using VariableRef = std::shared_ptr<Variable>;

/// Abandons a sentence for a fault that has already been reported.
struct Poisoned : std::exception {};

struct NamedValue {
  std::string name;
  Value value;
};

/// Values in the order in which their names first came.
class NamedValues {
 public:
  void put(const std::string& name, Value value) {
    const auto [place, is_new] = places_.try_emplace(name, values_.size());
    if (is_new) values_.push_back({name, {}});
    values_[place->second].value = std::move(value);
  }
  const Value* find(const std::string& name) const {
    const auto place = places_.find(name);
    return place == places_.end() ? nullptr : &values_[place->second].value;
  }
  const std::vector<NamedValue>& all() const { return values_; }

 private:
  std::vector<NamedValue> values_;
  std::map<std::string, size_t> places_;
};

/// The axes or items that a sentence has picked out, as `each row of X` and `X where C` do. See
/// focus.cpp.
struct Focus {
  std::optional<std::vector<int64_t>> axes{};  ///< From 1, or from -1 at the end. Empty for all.
  bool keeps_axes = false;
  bool is_spent = false;  ///< A phrase such as a softmax has used the axes, and kept the shape.
  TensorRef selection{};
  const Expr* source = nullptr;
};

/// The tensor that a subexpression of the current sentence gave, and the ops that it recorded.
struct Outcome {
  Value value;
  Work total{};  ///< Including the ops of its operands.
  Work own{};
  Focus focus{};
};
using Outcomes = std::map<const Expr*, Outcome>;

class Interpreter {
 public:
  /// Without an engine the program is only traced.
  Interpreter(const Program& program, const Environment& environment, Engine* engine);
  Interpreter(const Program& program, const Function& entry, const Environment& environment,
              Engine* engine);

  /// Calls one of the program's functions, in place of an entry.
  Value call_with(const Function& function, const std::vector<Value>& arguments);

  /// Runs the entry and gives its results. Throws an Error with every independent fault.
  NamedValues run();

  const std::vector<VariableRef>& states() const { return states_; }
  const std::vector<NamedType>& names() const { return names_; }
  bool declares_outputs() const { return !outputs_.all().empty(); }
  Storage storage_of(const std::string& result) const;

  // The rest is for the phrases.

  Builder& builder() { return builder_; }
  Outside& outside() { return outside_; }

  Value evaluate(const Expr& expr);

  /// With these names standing for these values, which hide any variables of the same names.
  Value evaluate_with(const Expr& expr, const std::vector<NamedValue>& bound,
                      bool as_formula = true);

  /// Evaluates a state's initial value. Literal tensors in it become constants, which are known
  /// when the program is loaded.
  Value evaluate_start(const Expr& expr);
  bool spells_constants() const { return declares_inputs_ || starts_under_way_ > 0; }

  /// `/` truncates Ints, unless the quotient is then used as a Real, which is only known later. So
  /// arithmetic that has truncated also records the value that it would have in Reals. Passing
  /// nullopt clears that record.
  void note_as_real(const Expr& expr, std::optional<Value> value);
  std::optional<Value> noted_as_real(const Expr& expr) const;

  /// Replaces `value`, which `expr` has just given, by its untruncated form, if one was recorded.
  Value as_real(const Expr& expr, Value value) const;

  /// The seed for a random tensor that gives none. Every run produces the same sequence, with no
  /// repeats.
  int64_t fresh_seed();

  /// Null unless `expr` is part of the sentence that is being evaluated, and has given a tensor.
  const Outcome* outcome_of(const Expr& expr) const;

  /// The phrase that called the innermost function.
  const Expr* current_call() const { return frame_->call; }

  /// The innermost call in progress that was not made by the prelude.
  const Expr* own_call() const;

  bool is_in_formula() const { return formula_depth_ > 0; }

  /// Evaluates `expr`, which must give a known value of type `base`. `role` describes it in an
  /// error, as in "a condition".
  Value evaluate_as(Base base, const Expr& expr, std::string_view role);

  /// Runs the graph if `value` is a PendingInt, and returns the Int. If nothing can run, the result
  /// is Unknown.
  Value settled(Value value);

  /// Turns a tensor with no axes into the number that it holds, or into a Bool. If nothing can run,
  /// the result is Unknown.
  Value looked_at(Value value, bool as_truth = false);

  /// The same, for a number that is used in further arithmetic. No gradient can pass through it.
  Value taken_as_number(Value value);

  /// One item by its flat index from 0. Where gradients are taken, a Real stays in the graph.
  Value item_at(const TensorRef& tensor, int64_t index);

  /// The tensor's data. If nothing can run, it returns null and makes the tensor a result.
  const Tensor* contents(const TensorRef& tensor);

  /// The value as `Show` prints it, or nullopt if it is not known.
  std::optional<std::string> to_text(const Value& value);

  /// The variable that `expr` names, about to be changed in part.
  Variable& changing(const Expr& expr);

  /// Gives the variable that `expr` names the value that `source` gave.
  void assign(const Expr& expr, Value value, const Expr& source);

  /// The name that `Let` is giving to `expr`, or nothing.
  std::string name_being_declared(const Expr& expr) const;

  bool is_in_entry() const { return calls_.empty(); }
  bool declares_inputs() const { return declares_inputs_; }

  /// The length that a given input has, on an axis that is declared with the size being declared.
  std::optional<int64_t> size_from_inputs() const;

  /// `name`, with a number if an earlier state took it.
  std::string unique_state_name(const std::string& name);

  /// The state that has this name, or null.
  VariableRef state_named(const std::string& name) const;

  /// The names of the states that an optimizer changes.
  std::vector<std::string>& parameters() { return parameters_; }

  void add_output(const std::string& name, Value value, const Storage& storage);
  void add_shown(const std::string& name, Value value);

  /// Fails at `span` if `value` would need a run, or is a run-time Int.
  void require_known(const Value& value, const Span& span) const;

  [[noreturn]] void fail_on_unknown(const Unknown& unknown, const Span& span) const;

 private:
  enum class Flow : uint8_t { Next, Break, Return };

  struct Frame {
    const Function* function;
    std::vector<VariableRef> variables;
    Value returned{};
    const Let* declaring = nullptr;
    std::vector<NamedValue> bound{};
    std::map<const Expr*, Value> as_reals{};
    const Expr* call = nullptr;
    const Frame* caller = nullptr;
    Outcomes outcomes{};
    int phrases_under_way = 0;
    std::optional<Focus> pointed{};  ///< By the function that has just returned.
  };

  // entry.cpp
  void run_entry();
  void report(Diagnostic diagnostic);
  void point_at_program(Diagnostic& diagnostic);
  void poison_after_fault(const std::vector<VariableId>& changed);
  bool is_result(VariableId id) const;
  void release(VariableId id);
  NamedValues results() const;

  // interpreter.cpp
  Flow execute(const Block& block);
  Flow execute(const Statement& statement);
  Flow execute(const Let& let);
  Flow execute(const If& conditional);
  Flow execute(const While& loop);
  Flow execute(const Repeat& loop);
  Flow execute(const Return& exit);
  Flow execute(const Break& exit);
  Flow execute(const Command& command);

  Value apply(const Expr& expr);
  Value evaluate_known(const Expr& expr, std::string_view role);
  Value taken_as(const Type* type, const Expr& expr, Value value) const;
  Value evaluate_list(const Expr& expr);
  Variable& variable_of(const Expr& expr);
  void name_tensor(const Value& value, const std::string& name);
  void announce(const VariableInfo& variable, const Value& value);

  // focus.cpp
  void note_outcome(const Expr& expr, const Value& value, const Work& before);
  Focus focus_of_operands(const Expr& expr) const;
  Focus focus_for(const Expr& expr);
  void check_pairing(const Expr& expr) const;
  void check_focus_passes(const Expr& expr, Outcome& outcome) const;
  std::optional<Axes> bind_focus(const Expr& expr, const Focus& focus, Frame& frame);
  Value pointing(const Expr& expr, Frame& frame);
  TensorRef both_selections(const TensorRef& one, const TensorRef& other);

  // doubts.cpp
  void check_reading(const Expr& expr) const;

  /// Suggests other parentheses for an expression that failed, since an error in `the inverse of A
  /// times B` may come from how it was grouped.
  static void offer_regroupings(const Expr& expr, const Span& sentence, Diagnostic& fault);

  // interpolation.cpp
  Value interpolate(const Expr& expr, const Interpolation& text);
  bool append_text(const Value& value, std::string& text, size_t most_bytes);

  // functions.cpp
  Value call(const Function& function, const Expr& expr);
  Value argument_for(const Function& function, size_t index, const Expr& call);
  void conform_arguments(const Function& function, const Expr& call);
  void run_body(const Function& function, const Expr& call);
  void conform(Value& value, const Type& type, const std::string& what, const Span& span);
  ListRef conformed(const ListRef& list, const Type& element, const std::string& what,
                    const Span& span);
  void check_dimensions(const Value& value, const Type& type, const std::string& what,
                        const Span& span, bool names_only);

  const Program& program_;
  const Function& entry_;
  Builder builder_;
  Outside outside_;
  Frame entry_frame_;
  Frame* frame_ = &entry_frame_;
  std::vector<const Span*> calls_;  ///< A fault leaves them in place, to be reported.
  int64_t sentences_run_ = 0;
  int64_t sentences_traced_ = 0;
  uint64_t seeds_taken_ = 0;
  bool declares_inputs_ = false;
  int formula_depth_ = 0;
  int starts_under_way_ = 0;
  std::vector<std::string> parameters_;

  std::vector<Diagnostic> faults_;
  std::vector<VariableRef> states_;
  std::map<std::string, int> state_names_;
  NamedValues outputs_;
  std::map<std::string, Storage> output_storage_;
  NamedValues shown_;
  std::set<NodeId> shown_nodes_;
  std::map<std::string, int> shown_names_;
  std::vector<NamedType> names_;
  std::set<std::pair<VariableId, std::string>> listed_;  ///< A loop lists each name and type once.
};

/// The tensor among a call's arguments that its axes are those of: the first of the highest rank.
TensorRef subject_among(const std::vector<VariableRef>& arguments);

}  // namespace logos::frontend
