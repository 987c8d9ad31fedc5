#include "driver/models/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "driver/compiler.h"
#include "driver/models/families.h"
#include "driver/transforms/batching.h"
#include "driver/transforms/state_copies.h"
#include "ir/ranks/share.h"
#include "runtime/formats/checkpoint.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLongestDefaultContext = 4096;
constexpr const char* kPromptLength = "prompt_length";

template <class T>
std::optional<T> setting_of(const Checkpoint& checkpoint, const std::string& path) {
  const std::optional<Setting> setting = checkpoint.setting(path);
  if (!setting || !std::holds_alternative<T>(setting->value)) return std::nullopt;
  return std::get<T>(setting->value);
}

/// The settings that a program is given, and may have no use for.
void offer_settings(Environment& environment, int64_t context, int64_t block, int64_t prompt) {
  for (const auto& [name, value] : {std::pair{"context", context},
                                    {"block", block},
                                    {"longest_block", block},
                                    {kPromptLength, prompt}}) {
    environment.settings[name] = std::to_string(value);
    environment.optional_settings.insert(name);
  }
}

/// The longest text that the model was made for.
int64_t trained_length(const Program& program, const Environment& given) {
  const std::string key = "max_position_embeddings";
  const int64_t stated = setting_of<int64_t>(*given.checkpoint, key).value_or(0);
  // The family knows the default, and where else it may be. The smallest step shows what it takes.
  int64_t length = stated > 0 ? stated : kLongestDefaultContext;
  Environment environment{.settings = given.settings, .checkpoint = given.checkpoint};
  offer_settings(environment, 1, 1, 0);
  environment.on_int_setting = [&](const std::string& name, int64_t value) {
    if (name != key || value <= 0) return;
    length = value;
    if (value == stated) throw Error("the rest of the program need not be traced");
  };
  try {
    trace_program(program, environment);
  } catch (const Error&) {
    return length;  // The steps that are really wanted will report their own faults.
  }
  return length;
}

int64_t choose_context(const Program& program, const Environment& environment,
                       const ModelOptions& options) {
  if (options.context != 0) return options.context;
  const int64_t wanted = std::max(kLongestDefaultContext, options.tokens_wanted);
  return std::max(std::min(wanted, trained_length(program, environment)), options.tokens_needed);
}

Error lacks(std::string_view what) {
  return Error(fmt::format("a model's program must declare {}", what));
}

void put_logits_first(Graph& graph) {
  const auto logits = std::ranges::find(graph.results, "Logits", &Result::name);
  if (logits == graph.results.end()) throw lacks("the output Logits");
  std::rotate(graph.results.begin(), logits, logits + 1);
}

NodeId tokens_input(const Graph& graph) {
  const auto tokens = std::ranges::find_if(graph.nodes, [](const Node& node) {
    return node.is<op::Input>() && node.name == "Tokens" && node.type.kind == Kind::Int;
  });
  if (tokens == graph.nodes.end()) throw lacks("and read the Int input Tokens");
  return static_cast<NodeId>(tokens - graph.nodes.begin());
}

int64_t vocabulary_of(const Graph& graph) { return graph[graph.results.front().node].type.cols(); }

/// Steps share their state, but a program may branch so that only one of them rounds it.
void check_same_formats(const Graph& step, const Graph& other) {
  std::map<std::string_view, DType> formats;
  for (const Graph* graph : {&other, &step}) {
    for (const Node& node : graph->nodes) {
      if (!node.is<op::State>()) continue;
      const DType format = node.as<op::State>().format;
      const DType first = formats.try_emplace(node.name, format).first->second;
      if (format == first) continue;
      throw Error({.code = "E0505",
                   .span = node.span,
                   .headline = fmt::format("the state {} is {} in one step and {} in another",
                                           node.name, name_of(first), name_of(format)),
                   .help = "declare it `stored as` one format, which --cache then leaves alone"});
    }
  }
}

/// A rank keeps the part of a state that a step needs, and a program may branch so that they
/// differ.
void check_same_shares(const Graph& step, const Graph& other) {
  std::map<std::string_view, const Node*> states;
  for (const Graph* graph : {&other, &step}) {
    for (const Node& node : graph->nodes) {
      if (!node.is<op::State>()) continue;
      const std::string_view name = whole_state_name(node.name);
      const Node& first = *states.try_emplace(name, &node).first->second;
      if (first.name == node.name && first.type == node.type) continue;
      throw Error({.code = "E0505",
                   .span = node.span,
                   .headline = fmt::format("two steps split the state {} differently", name),
                   .help = "use it in the same way for one token and for many"});
    }
  }
}

/// The planner then drops the other rows from every op before that it can (last_layer_rows).
void keep_last_row(Graph& graph) {
  NodeId& logits = graph.results[0].node;
  const Node all = graph[logits];
  if (all.type.is_one_row()) return;
  Position last = all.type.actual_rows();
  --last.offset;
  logits = graph.add(
      {rows_from(last), {logits}, {all.type.kind, 1, all.type.cols()}, all.span, all.name});
}

/// Whether a step leaves no trace once another is taken in its place. So it is with a cache, whose
/// rows are written again before they are read, but not with a recurrent state.
bool can_be_taken_back(const Graph& graph) {
  const std::vector<std::vector<NodeId>> readers = readers_of(graph);
  for (const Update& update : graph.updates) {
    for (NodeId id = update.version; id != update.state; id = graph[id].operands[0]) {
      const Node& write = graph[id];
      if (!write.is<op::SetRows>() || write.as<op::SetRows>().adds ||
          scattered_rows_of(write) != kNone)
        return false;
      if (readers[write.operands[0]].size() != 1 || write.operands[1] == write.operands[0])
        return false;
    }
  }
  return true;
}

/// Whether Tokens is stored as the token that a step chooses is.
bool takes_a_chosen_token(const Graph& graph) {
  const Node& tokens = graph[tokens_input(graph)];
  return tokens.type.is_fixed() && tokens.type.rows() == 1 && tokens.type.cols() == 1 &&
         tokens.as<op::Input>().storage == Storage{};
}

}  // namespace

void check_token(int64_t token, int64_t vocabulary) {
  if (token >= 0 && token < vocabulary) return;
  throw Error(
      fmt::format("there is no token {}: this model's ids are 0 to {}", token, vocabulary - 1));
}

void check_prompt(std::span<const int64_t> prompt) {
  if (prompt.empty()) throw Error("the prompt is empty, so there is nothing to continue");
}

void bind_tokens(CompiledStep& step, std::span<const int64_t> tokens) {
  std::vector<int64_t> rows;
  for (const int64_t token : tokens) rows.push_back(token + 1);
  step.set_column("Tokens", rows);
}

Model::Model(const fs::path& folder, const ModelOptions& options)
    : checkpoint_(open_checkpoint(folder)),
      program_(program_for(*checkpoint_, folder, options.program)),
      environment_(options.environment),
      sequences_(options.sequences),
      sampling_(options.sampling) {
  if (!takes_tokens(*program_)) {
    throw Error(
        "this model runs in one pass, and gives no next token\nhelp: see `logosc run`, "
        "`logosc embed` and `logosc classify`");
  }
  environment_.checkpoint = checkpoint_.get();
  context_ = choose_context(*program_, environment_, options);
  block_ = std::min(options.block, context_);
  offer_settings(environment_, context_, block_, std::min(options.prompt_length, context_));
}

int64_t Model::vocabulary() {
  return vocabulary_of(
      (program_traces_.empty() ? program_trace(0) : program_traces_.begin()->second).graph);
}

void Model::check_room(int64_t length) const {
  if (length <= context_) return;
  throw Error(fmt::format("{} tokens do not fit a context of {}\nhelp: raise it with --context",
                          length, context_));
}

Environment Model::environment_for(int64_t block) const {
  Environment environment = environment_;
  if (block == 0) {
    environment.settings["count"] = "1";
  } else {
    environment.settings["block"] = std::to_string(block);
  }
  environment.optional_settings.insert("count");
  return environment;
}

std::vector<std::vector<size_t>> Model::group_prompts(const std::vector<int64_t>& lengths) {
  program_trace(0);  // This shows whether the program reads the length at all.
  std::map<int64_t, size_t> group_of_length;
  std::map<std::string, size_t> group_of_graph;
  for (const int64_t length : std::set(lengths.begin(), lengths.end())) {
    std::string graph;
    if (reads_prompt_length_) {
      Environment environment = environment_for(0);
      environment.settings[kPromptLength] = std::to_string(std::min(length, context_));
      graph = to_string(trace_program(*program_, environment).graph);
    }
    group_of_length[length] = group_of_graph.emplace(graph, group_of_graph.size()).first->second;
  }
  std::vector<std::vector<size_t>> groups(group_of_graph.size());
  for (size_t index = 0; index < lengths.size(); ++index) {
    groups[group_of_length[lengths[index]]].push_back(index);
  }
  return groups;
}

const Trace& Model::program_trace(int64_t block) {
  if (const auto known = program_traces_.find(block); known != program_traces_.end()) {
    return known->second;
  }
  Environment environment = environment_for(block);
  environment.on_int_setting = [this](const std::string& name, int64_t) {
    if (name == kPromptLength) reads_prompt_length_ = true;
  };
  Trace traced = trace_program(*program_, environment);
  environment_.warn = nullptr;  // The other steps would say the same again.

  for (const auto& [other, trace] : program_traces_) {
    check_same_formats(traced.graph, trace.graph);
    // The short step is only used if its states are like the others'.
    const bool is_optional = block_ > kFewTokens && (block == kFewTokens || other == kFewTokens);
    if (environment.ranks > 1 && !is_optional) check_same_shares(traced.graph, trace.graph);
  }
  const auto is_sum = [](const Node& node) { return node.is<op::RankSum>(); };
  if (environment.ranks > 1 && std::ranges::none_of(traced.graph.nodes, is_sum)) {
    throw Error(
        "this model's program does not split its work among ranks\nhelp: mark its weights as "
        "`split by columns across the ranks`, or run it without mpirun");
  }
  put_logits_first(traced.graph);
  return program_traces_.emplace(block, std::move(traced)).first->second;
}

bool Model::has_short_step() {
  const auto states_of = [](const Trace& trace) {
    std::map<std::string, std::pair<int64_t, int64_t>> states;
    for (const Node& node : trace.graph.nodes) {
      if (node.is<op::State>()) states[node.name] = {node.type.rows(), node.type.cols()};
    }
    return states;
  };
  return block_ > kFewTokens && states_of(program_trace(kFewTokens)) == states_of(program_trace(0));
}

Trace Model::batch_trace() {
  const Trace& one_row = program_trace(0);
  const ScalarId position = find_scalar(one_row.graph, "position");
  // A batch computes its row numbers, so they are checked here, at both ends of the context.
  Bindings ends = one_row.bindings;
  ends.inputs[one_row.graph[tokens_input(one_row.graph)].as<op::Input>().slot].set_int(0, 1);
  for (const int64_t end : {int64_t{1}, context_}) {
    if (position != kNone) ends.scalars[position] = end;
    check_bindings(one_row.graph, ends);
  }

  Trace trace = batched(one_row, tokens_input(one_row.graph), position, {sequences_, sequences_});
  name_states_apart(trace.graph);
  return trace;
}

const Trace& Model::trace(ModelStep step) {
  if (const auto known = traces_.find(step); known != traces_.end()) return known->second;
  if (step == ModelStep::Batch) return traces_.emplace(step, batch_trace()).first->second;
  const bool is_one_row = step == ModelStep::OneRow || step == ModelStep::Chained;
  Trace traced = program_trace(is_one_row ? 0 : step == ModelStep::FewRows ? kFewTokens : block_);
  if (step == ModelStep::LastRow || step == ModelStep::FewRows) keep_last_row(traced.graph);
  if (sampling_ && step != ModelStep::AllRows) choose_token(traced, *sampling_);
  if (sampling_ && step == ModelStep::Chained) feed_next_step(traced);
  return traces_.emplace(step, std::move(traced)).first->second;
}

CompiledStep& Sequence::prepared(ModelStep step) {
  if (const auto known = prepared_.find(step); known != prepared_.end()) return known->second;
  const Trace& trace = model_.trace(step);
  tokens_input(trace.graph);
  return prepared_.try_emplace(step, trace, engine_).first->second;
}

/// On a GPU, narrow tiles read a short prompt faster, but not by enough to compile them once the
/// usual step exists.
ModelStep Sequence::step_to_read(int64_t count) {
  if (count == 1) return ModelStep::OneRow;
  const bool is_short = count <= kFewTokens && with_queue(engine_) != nullptr &&
                        (prepared_.contains(ModelStep::FewRows) ||
                         (!prepared_.contains(ModelStep::LastRow) && model_.has_short_step()));
  return is_short ? ModelStep::FewRows : ModelStep::LastRow;
}

void Sequence::check_room(int64_t count) const { model_.check_room(length_ + count); }

void Sequence::bind(CompiledStep& step, std::span<const int64_t> tokens) {
  ahead_.reset();
  for (const int64_t token : tokens) check_token(token, model_.vocabulary());
  bind_tokens(step, tokens);
  step.set_scalar("position", length_ + 1);
  if (const std::optional<op::Sample>& sampling = model_.sampling()) {
    draws_.note(tokens);
    draws_.bind(step, *sampling, model_.vocabulary());
  }
  scalars_ = step.scalars();
}

Tensor Sequence::run(ModelStep many_rows, std::span<const int64_t> tokens) {
  const int64_t count = std::ssize(tokens);
  check_room(count);
  CompiledStep& step = prepared(count == 1 ? ModelStep::OneRow : many_rows);
  bind(step, tokens);
  Tensor result = step.run();
  length_ += count;
  return result;
}

bool Sequence::can_run_ahead() {
  if (!can_run_ahead_) {
    const Graph& graph = model_.trace(ModelStep::OneRow).graph;
    can_run_ahead_ = with_queue(engine_) != nullptr && model_.sampling() &&
                     takes_a_chosen_token(graph) && can_be_taken_back(graph);
  }
  return *can_run_ahead_;
}

/// Says whether the step has started.
bool Sequence::start_ahead(CompiledStep& step) {
  step.set_column("Tokens", std::array{model_.vocabulary()});
  step.set_scalar("position", length_ + 1);
  draws_.bind_next(step);
  try {
    step.start(/*is_fed=*/true);
    return true;
  } catch (const Error&) {
    return false;  // If the step is really wanted, it will be started again and fail then.
  }
}

int64_t Sequence::next_after(int64_t token, bool may_follow) {
  if (!can_run_ahead()) return chosen_token(read({&token, 1}), 0);
  check_room(1);
  CompiledStep& step = prepared(ModelStep::Chained);
  if (std::exchange(ahead_, {}) == Ahead{token, draws_.seed()}) {
    draws_.note({&token, 1});
  } else {
    bind(step, {&token, 1});
    step.start(/*is_fed=*/false);
  }
  ++length_;
  const bool is_ahead = may_follow && !is_full() && start_ahead(step);
  const int64_t next = chosen_token(step.collect(), 0);
  if (is_ahead) ahead_ = {next, draws_.seed()};
  return next;
}

void Sequence::prepare_to_continue() {
  prepared(can_run_ahead() ? ModelStep::Chained : ModelStep::OneRow);
}

Tensor Sequence::step(std::span<const int64_t> tokens) { return run(ModelStep::AllRows, tokens); }

Tensor Sequence::read(std::span<const int64_t> tokens) {
  check_room(std::ssize(tokens));
  const int64_t total = std::ssize(tokens);
  if (total <= model_.block()) return run(step_to_read(total), tokens);
  Tensor last;
  for (int64_t done = 0; done < total; done += model_.block()) {
    if (on_reading) on_reading(done, total);
    last = run(ModelStep::LastRow, tokens.subspan(done, std::min(model_.block(), total - done)));
  }
  if (on_reading) on_reading(total, total);
  return last;
}

void Sequence::prepare_to_read(int64_t count) {
  check_room(count);
  prepared(step_to_read(std::min(count, model_.block())));
  if (count % model_.block() == 1) prepared(ModelStep::OneRow);
}

void Sequence::clear() {
  if (length_ != 0) engine_.reset_state();
  draws_.clear();
  rewind(0);
}

}  // namespace logos
