// The entry function: going on after a fault, and deciding what its results are.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <stdexcept>
#include <tuple>

#include "frontend/faults.h"
#include "frontend/syntax/markdown.h"
#include "frontend/tracing/interpreter.h"

namespace logos::frontend {
namespace {

constexpr std::string_view kCalledHere = "in the call here";

const Function& find_entry(const Program& program, const std::string& name) {
  const Module& module = program.modules.front();
  for (const Function& function : module.functions) {
    if (function.is_entry && function.name == name) return function;
  }
  std::vector<Diagnostic> faults = program.faults;
  faults.push_back(suggesting(diagnose(Fault::NoEntry, module.start, module.path, name), name,
                              entries_of(program)));
  if (const auto line = misspelled_main(module.start.source); line && name == "Main") {
    faults.back().notes.push_back(
        {*line, "this is not `## Main`, with two `#`, no emphasis and no code fence around it"});
  }
  throw Error(std::move(faults));
}

/// The declarations of inputs in the function's outermost block.
std::vector<const Let*> input_declarations(const Function& function) {
  std::vector<const Let*> declarations;
  for (const Statement& statement : function.body.statements) {
    const auto* let = std::get_if<Let>(&statement.form);
    if (let != nullptr && let->value->has_role(Role::InputDeclaration)) declarations.push_back(let);
  }
  return declarations;
}

/// The place in the entry's own text that led to the fault.
const Span& outermost_span(const Diagnostic& diagnostic) {
  const bool has_calls = !diagnostic.notes.empty() && diagnostic.notes.back().text == kCalledHere;
  return has_calls ? diagnostic.notes.back().span : diagnostic.span;
}

}  // namespace

Interpreter::Interpreter(const Program& program, const Environment& environment, Engine* engine)
    : Interpreter(program, find_entry(program, environment.entry), environment, engine) {}

Interpreter::Interpreter(const Program& program, const Function& entry,
                         const Environment& environment, Engine* engine)
    : program_(program),
      entry_(entry),
      builder_(engine, environment, entry_.span),
      outside_(environment, builder_),
      entry_frame_{&entry_, std::vector<VariableRef>(entry_.variables.size())},
      declares_inputs_(!input_declarations(entry_).empty()),
      faults_(program.faults) {
  const auto is_gradient = [](const Expr& expr) { return expr.has_role(Role::Gradient); };
  if (!environment.gradients_of.empty() || std::ranges::any_of(program.expressions, is_gradient))
    builder_.record_history();
}

NamedValues Interpreter::run() {
  if (!faults_.empty()) builder_.stop_running();
  run_entry();
  try {
    if (faults_.empty()) {
      outside_.check_all_taken(program_.modules.front().path, entry_.span);
      return results();
    }
  } catch (const Failure& failure) {
    faults_.push_back(failure.diagnostic);
  }
  std::ranges::stable_sort(faults_, {}, [](const Diagnostic& fault) {
    const Span& span = outermost_span(fault);
    return std::pair(std::string_view(span.source->path), span.line);
  });
  faults_.resize(std::min<size_t>(faults_.size(), limit::kErrors));
  throw Error(std::move(faults_));
}

void Interpreter::run_entry() {
  const std::vector<Statement>& statements = entry_.body.statements;
  std::vector<std::vector<VariableId>> last_used_in(statements.size());
  std::vector<std::vector<VariableId>> changed_in(statements.size());
  for (VariableId id = 0; id < std::ssize(entry_.variables) && !statements.empty(); ++id) {
    last_used_in[entry_.variables[id].last_use].push_back(id);
    for (const size_t index : entry_.variables[id].changed_by) changed_in[index].push_back(id);
  }

  for (size_t index = 0; index < statements.size() && faults_.size() < limit::kErrors; ++index) {
    try {
      if (execute(statements[index]) == Flow::Return) return;
    } catch (const Failure& failure) {
      Diagnostic diagnostic = failure.diagnostic;
      if (!diagnostic.sentence.source) diagnostic.sentence = builder_.sentence();
      report(std::move(diagnostic));
      if (failure.is_final) return;
      poison_after_fault(changed_in[index]);
    } catch (const Poisoned&) {
      if (faults_.empty()) throw std::logic_error("a sentence was abandoned for no fault");
      poison_after_fault(changed_in[index]);
    }
    // What no later sentence reads need not be stored when the graph next runs.
    for (const VariableId id : last_used_in[index]) release(id);
  }
}

/// A fault within the standard library is shown at the sentence that called it, since that is where
/// it can be mended.
void Interpreter::point_at_program(Diagnostic& diagnostic) {
  const auto is_in_library = [&](const Span& span) {
    return span.source && span.source != entry_.span.source &&
           program_.is_in_library(span.source->path);
  };
  if (is_in_library(diagnostic.span)) {
    while (!calls_.empty() && is_in_library(*calls_.back())) calls_.pop_back();
    if (calls_.empty()) return;
    diagnostic.notes.push_back({diagnostic.span, "the standard library finds that here"});
    diagnostic.span = *calls_.back();
    calls_.pop_back();
  }
  // The prelude's phrases are as good as built in, so their insides would only distract.
  const auto is_in_prelude = [&](const Span& span) {
    return is_in_library(span) &&
           std::filesystem::path(span.source->path).parent_path().filename() == "prelude";
  };
  std::erase_if(diagnostic.notes, [&](const Note& note) { return is_in_prelude(note.span); });
  std::erase_if(calls_, [&](const Span* call) {
    return is_in_prelude(*call) || location_of(*call) == location_of(diagnostic.span);
  });
}

void Interpreter::report(Diagnostic diagnostic) {
  constexpr size_t kInnermostCalls = 5;
  point_at_program(diagnostic);
  const auto is_same = [&](const Diagnostic& other) {
    return other.headline == diagnostic.headline &&
           location_of(other.span) == location_of(diagnostic.span);
  };
  if (std::ranges::any_of(faults_, is_same)) return;
  std::set<std::string> places;
  for (auto call = calls_.rbegin(); call != calls_.rend(); ++call) {
    if (!diagnostic.span.caller && (*call)->source == entry_.span.source &&
        diagnostic.span.source != entry_.span.source) {
      diagnostic.span.caller = std::make_shared<const Span>(**call);
    }
    const bool is_outermost = call + 1 == calls_.rend();
    if (is_outermost ||
        (places.size() < kInnermostCalls && places.insert(location_of(**call)).second)) {
      diagnostic.notes.push_back({**call, std::string(kCalledHere)});
    }
  }
  faults_.push_back(std::move(diagnostic));
}

void Interpreter::poison_after_fault(const std::vector<VariableId>& changed) {
  calls_.clear();
  starts_under_way_ = 0;
  frame_ = &entry_frame_;
  frame_->outcomes.clear();
  frame_->phrases_under_way = 0;
  frame_->pointed.reset();
  builder_.stop_running();
  for (const VariableId id : changed) {
    if (const VariableRef& variable = entry_frame_.variables[id]) variable->is_poisoned = true;
  }
}

bool Interpreter::is_result(VariableId id) const {
  const VariableRef& variable = entry_frame_.variables[id];
  if (!variable || is_term(variable->value)) return false;
  if (std::ranges::count(outside_.environment().keep, entry_.variables[id].name) != 0) return true;
  if (declares_outputs() || !variable->state_name.empty()) return false;
  if (variable->is_changed && is<TensorRef>(variable->value)) return true;
  return (variable->is_computed || variable->is_changed) && !variable->is_read;
}

void Interpreter::release(VariableId id) {
  if (!is_in_entry() || !is_result(id)) frame_->variables[id] = nullptr;
}

NamedValues Interpreter::results() const {
  NamedValues results = declares_outputs() ? outputs_ : shown_;
  std::vector<std::string> names;
  for (VariableId id = 0; id < std::ssize(entry_.variables); ++id) {
    names.push_back(entry_.variables[id].name);
    if (is_result(id)) results.put(names.back(), entry_frame_.variables[id]->value);
  }
  if (!is<std::monostate>(entry_frame_.returned)) results.put("result", entry_frame_.returned);

  for (const std::string& name : outside_.environment().keep) {
    const Value* kept = results.find(name);
    if (kept != nullptr && !is<ListRef>(*kept) && !is<Text>(*kept)) continue;
    throw Failure(suggesting(diagnose(Fault::NotDeclared, entry_.span,
                                      program_.modules.front().path, "tensor or number", name),
                             name, names));
  }
  return results;
}

void Interpreter::add_output(const std::string& name, Value value, const Storage& storage) {
  outputs_.put(name, std::move(value));
  output_storage_[name] = storage;
}

Storage Interpreter::storage_of(const std::string& result) const {
  const auto found = output_storage_.find(result);
  return found == output_storage_.end() ? Storage{} : found->second;
}

void Interpreter::add_shown(const std::string& name, Value value) {
  const std::string stem = name.empty() ? fmt::format("line_{}", builder_.sentence().line) : name;
  if (builder_.can_run()) return shown_.put(stem, std::move(value));

  // In one graph, each version that a loop shows has to be stored.
  const auto* tensor = std::get_if<TensorRef>(&value);
  if (tensor == nullptr || !shown_nodes_.insert((*tensor)->node).second) return;
  const int count = ++shown_names_[stem];
  shown_.put(count == 1 ? stem : fmt::format("{}.{}", stem, count), std::move(value));
}

std::string Interpreter::unique_state_name(const std::string& name) {
  std::string unique = name;
  for (int& count = state_names_[name]; count++ > 0;) {
    unique = fmt::format("{}.{}", name, count);
    if (state_names_.try_emplace(unique, 1).second) break;
  }
  return unique;
}

VariableRef Interpreter::state_named(const std::string& name) const {
  const auto found = std::ranges::find(states_, name, &Variable::state_name);
  return found == states_.end() ? nullptr : *found;
}

std::optional<int64_t> Interpreter::size_from_inputs() const {
  const auto& inputs = outside_.environment().inputs;
  for (const Let* let : input_declarations(entry_)) {
    const auto given = inputs.find(entry_.variables[let->variable].name);
    if (given == inputs.end()) continue;
    const std::vector<const Expr*>& lengths = let->value->operands[0]->operands;
    const TensorType found = seen_with_axes(given->second, static_cast<int>(lengths.size()));
    for (size_t axis = 0; axis < lengths.size(); ++axis) {
      const auto* name = lengths[axis]->as<Name>();
      if (name != nullptr && name->variable == frame_->declaring->variable)
        return found.from_end(static_cast<int>(lengths.size() - axis)).size;
    }
  }
  return std::nullopt;
}

}  // namespace logos::frontend
