#include "driver/model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "driver/compiler.h"
#include "runtime/checkpoint.h"
#include "runtime/files.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLongestDefaultContext = 4096;

template <class T>
std::optional<T> setting_of(const Checkpoint& checkpoint, const std::string& path) {
  const std::optional<Setting> setting = checkpoint.setting(path);
  if (!setting || !std::holds_alternative<T>(setting->value)) return std::nullopt;
  return std::get<T>(setting->value);
}

fs::path family_program(const Checkpoint& checkpoint, const fs::path& folder) {
  const std::optional<std::string> type = setting_of<std::string>(checkpoint, "model_type");
  if (!type) throw file_error(folder / "config.json", "has no model_type");
  std::set<std::string> families;
  for (const auto& entry : fs::directory_iterator(stdlib_folder() / "models")) {
    const fs::path& file = entry.path();
    if (file.extension() != ".lg") continue;
    if (file.stem() == *type) return file;
    families.insert(file.stem().string());
  }
  throw Error(fmt::format(
      "there is no program for the model_type \"{}\"\nhelp: the standard library has {}; "
      "--program FILE gives your own",
      *type, fmt::join(families, ", ")));
}

/// The longest text that the model was made for, under any of its names in a configuration.
int64_t trained_length(const Checkpoint& checkpoint) {
  for (const char* name :
       {"max_position_embeddings", "n_positions", "text_config.max_position_embeddings"}) {
    if (const auto length = setting_of<int64_t>(checkpoint, name); length > 0) return *length;
  }
  return kLongestDefaultContext;
}

int64_t choose_context(const Checkpoint& checkpoint, const ModelOptions& options) {
  if (options.context != 0) return options.context;
  const int64_t wanted = std::max(kLongestDefaultContext, options.tokens_wanted);
  return std::max(std::min(wanted, trained_length(checkpoint)), options.tokens_needed);
}

Error lacks(std::string_view what) {
  return Error(fmt::format("a model's program must declare {}", what));
}

void put_logits_first(Graph& graph) {
  const auto logits = std::ranges::find(graph.results, "Logits", &Result::name);
  if (logits == graph.results.end()) throw lacks("the output Logits");
  std::rotate(graph.results.begin(), logits, logits + 1);
}

const Node& tokens_input(const Graph& graph) {
  const auto tokens = std::ranges::find_if(graph.nodes, [](const Node& node) {
    return node.is<op::Input>() && node.name == "Tokens" && node.type.kind == Kind::Int;
  });
  if (tokens == graph.nodes.end()) throw lacks("and read the Int input Tokens");
  return *tokens;
}

ScalarId find_scalar(const Graph& graph, std::string_view name) {
  const auto scalar = std::ranges::find(graph.scalars, name, &Scalar::name);
  if (scalar == graph.scalars.end()) return kNone;
  return static_cast<ScalarId>(scalar - graph.scalars.begin());
}

int64_t vocabulary_of(const Graph& graph) { return graph[graph.results.front().node].type.cols; }

/// Steps share their state, but a program may branch so that only one of them narrows it.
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

/// The planner then drops the other rows from every op before that it can (last_layer_rows).
void keep_last_row(Graph& graph) {
  NodeId& logits = graph.results[0].node;
  const Node all = graph[logits];
  if (all.type.is_one_row()) return;
  Position last = all.type.actual_rows();
  --last.offset;
  logits =
      graph.add({op::Rows{last}, {logits}, {all.type.kind, 1, all.type.cols}, all.span, all.name});
}

}  // namespace

void check_token(int64_t token, int64_t vocabulary) {
  if (token >= 0 && token < vocabulary) return;
  throw Error(
      fmt::format("there is no token {}: this model's ids are 0 to {}", token, vocabulary - 1));
}

Model::Model(const fs::path& folder, const ModelOptions& options)
    : checkpoint_(open_checkpoint(folder)),
      program_(parse_file(
          options.program.empty() ? family_program(*checkpoint_, folder) : options.program,
          stdlib_folder())),
      environment_(options.environment),
      context_(choose_context(*checkpoint_, options)),
      block_(std::min(options.block, context_)) {
  environment_.checkpoint = checkpoint_.get();
  environment_.settings["context"] = std::to_string(context_);
  environment_.settings["block"] = std::to_string(block_);
}

int64_t Model::vocabulary() { return vocabulary_of(trace(ModelStep::OneRow).graph); }

const Trace& Model::trace(ModelStep step) {
  if (const auto known = traces_.find(step); known != traces_.end()) return known->second;
  Environment environment = environment_;
  if (step == ModelStep::OneRow) environment.settings["count"] = "1";
  Trace traced = trace_program(*program_, environment);
  environment_.warn = nullptr;  // The other steps would say the same again.

  for (const auto& [other, trace] : traces_) check_same_formats(traced.graph, trace.graph);
  put_logits_first(traced.graph);
  if (step == ModelStep::LastRow) keep_last_row(traced.graph);
  return traces_.emplace(step, std::move(traced)).first->second;
}

Sequence::Prepared& Sequence::prepared(ModelStep step) {
  if (const auto known = prepared_.find(step); known != prepared_.end()) return known->second;
  const Trace& trace = model_.trace(step);
  const Node& tokens = tokens_input(trace.graph);
  Prepared fresh{.executable = engine_.prepare(trace.graph),
                 .bindings = trace.bindings,
                 .position = find_scalar(trace.graph, "position"),
                 .count = tokens.type.row_count,
                 .tokens_slot = tokens.as<op::Input>().slot,
                 .vocabulary = vocabulary_of(trace.graph)};
  return prepared_.emplace(step, std::move(fresh)).first->second;
}

void Sequence::check_room(int64_t count) const {
  if (count <= model_.context() - length_) return;
  throw Error(fmt::format("{} tokens do not fit a context of {}\nhelp: raise it with --context",
                          length_ + count, model_.context()));
}

Tensor Sequence::run(ModelStep many_rows, std::span<const int64_t> tokens) {
  const int64_t count = std::ssize(tokens);
  check_room(count);
  Prepared& step = prepared(count == 1 ? ModelStep::OneRow : many_rows);

  Tensor& rows = step.bindings.inputs[step.tokens_slot];
  if (rows.rows() != count) rows = Tensor(DType::I64, count, 1);
  for (int64_t index = 0; index < count; ++index) {
    check_token(tokens[index], step.vocabulary);
    rows.set_int(index, tokens[index] + 1);
  }
  if (step.position != kNone) step.bindings.scalars[step.position] = length_ + 1;
  if (step.count != kNone) step.bindings.scalars[step.count] = count;

  scalars_ = step.bindings.scalars;
  std::vector<Tensor> results = step.executable->run(step.bindings);
  length_ += count;
  return std::move(results.front());
}

Tensor Sequence::step(std::span<const int64_t> tokens) { return run(ModelStep::AllRows, tokens); }

Tensor Sequence::read(std::span<const int64_t> tokens) {
  check_room(std::ssize(tokens));
  for (; std::ssize(tokens) > model_.block(); tokens = tokens.subspan(model_.block())) {
    run(ModelStep::LastRow, tokens.first(model_.block()));
  }
  return run(ModelStep::LastRow, tokens);
}

void Sequence::prepare_to_read(int64_t count) {
  check_room(count);
  prepared(std::min(count, model_.block()) == 1 ? ModelStep::OneRow : ModelStep::LastRow);
  if (count % model_.block() == 1) prepared(ModelStep::OneRow);
}

void Sequence::clear() {
  if (length_ != 0) engine_.reset_state();
  length_ = 0;
}

}  // namespace logos
