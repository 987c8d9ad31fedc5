#include "lsp/analysis.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "driver/reports/explanation.h"
#include "frontend/faults.h"
#include "frontend/outline.h"
#include "runtime/formats/checkpoint.h"

namespace logos::lsp {
namespace {

using frontend::Fault;
using frontend::is_one_of;

/// The rows of a model's cache and of its step, which every model can take.
constexpr std::string_view kModelRows = "16";

/// The first few different texts, in order.
class ShortList {
 public:
  void add(const std::string& text) {
    constexpr size_t kMost = 6;
    if (texts_.size() > kMost || std::ranges::count(texts_, text) != 0) return;
    texts_.push_back(texts_.size() < kMost ? text : "and more");
  }
  std::string joined(std::string_view separator) const {
    return fmt::format("{}", fmt::join(texts_, separator));
  }

 private:
  std::vector<std::string> texts_;
};

bool wants_checkpoint(const Diagnostic& fault) {
  return is_one_of(fault, {Fault::NoCheckpoint, Fault::MissingSetting});
}

/// The program may well be right: it lacks what only a run, or its command line, would give it.
bool wants_more(const Diagnostic& fault) {
  return wants_checkpoint(fault) || is_one_of(fault, {Fault::NeedsRun, Fault::BadDataFile});
}

std::string describe_kernel(const Compiled& compiled, size_t index) {
  const Stage& stage = compiled.plan.stages[index];
  ShortList lines;
  for (const Span& sentence : sentences_of(compiled.plan.graph, nodes_of(stage))) {
    lines.add('`' + short_location(sentence) + '`');
  }
  const std::string& name = compiled.module.kernels[compiled.module.launches[index].kernel].name;
  std::string text = fmt::format("Kernel `{}` computes {}", name, lines.joined(", "));
  if (stage.classes.empty()) return text;
  return fmt::format("{} (classes: `{}`)", text, fmt::join(stage.classes, "`, `"));
}

class Analysis {
 public:
  Analysis(const Document& document, const Compiler& compiler, const Options& options,
           const Listener& listener)
      : document_(document), compiler_(compiler), options_(options), listener_(listener) {}

  void run(const DraftFinder& draft_of) {
    attempt([&] {
      program_ = parse_text(document_.text(), document_.path(), stdlib_folder(), draft_of);
    });
    if (!program_) return listener_.on_problems(problems_);
    for (const Diagnostic& fault : reading_faults(*program_)) report(fault, Offers::Unchecked);
    if (!problems_.empty()) listener_.on_problems(problems_);

    std::vector<std::string> entries = entries_of(*program_);
    if (!entries.empty() && entries[0] == "Main") entries.resize(1);
    std::vector<Graph> graphs;
    for (const std::string& entry : entries) attempt([&] { graphs.push_back(trace(entry).graph); });
    listener_.on_problems(problems_);
    listener_.on_remarks(remarks());

    if (graphs.empty() || compiler_.options().target == "reference") return;
    const size_t known = problems_.size();
    for (const Graph& graph : graphs) attempt([&] { note_kernels(compiler_.compile(graph)); });
    if (problems_.size() > known) listener_.on_problems(problems_);
    listener_.on_remarks(remarks());
  }

 private:
  /// Only the offers of a thrown Error are known to compile.
  enum class Offers : uint8_t { Unchecked, Checked };

  /// What a variable held, and the sentences that made it.
  struct Held {
    ShortList types;
    std::set<std::string> origins;
  };

  /// The kernels that compute a sentence.
  struct Computed {
    Span sentence;
    ShortList kernels;
    std::map<std::string, std::set<std::string>> kernels_by_name;
  };

  void attempt(const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      for (const Diagnostic& fault : error.diagnostics()) report(fault, Offers::Checked);
      if (error.diagnostics().empty()) problems_.push_back(unchecked(document_, error.message()));
    } catch (const std::exception& error) {
      problems_.push_back(unchecked(document_, fmt::format("logosc failed: {}", error.what())));
    }
  }

  Trace trace(const std::string& entry) {
    Environment environment{.entry = entry, .settings = options_.settings};
    // The settings are for all files, and few of them read each.
    environment.optional_settings = {"context", "block"};
    for (const auto& [name, text] : options_.settings) environment.optional_settings.insert(name);

    environment.on_tensor = [this](const Span& name, const std::string& type, const Span& origin) {
      if (!document_.holds(name)) return;
      Held& held = held_[location_of(name)];
      held.types.add(type);
      held.origins.insert(location_of(origin));
    };
    try {
      return trace_program(*program_, environment);
    } catch (const Error& error) {
      if (options_.model.empty() || std::ranges::none_of(error.diagnostics(), wants_checkpoint)) {
        throw;
      }
    }
    held_.clear();
    if (!checkpoint_) checkpoint_ = open_checkpoint(options_.model);
    environment.checkpoint = checkpoint_.get();
    for (const char* name : {"context", "block"}) environment.settings.emplace(name, kModelRows);
    return trace_program(*program_, environment);
  }

  void note_kernels(const Compiled& compiled) {
    const Plan& plan = compiled.plan;
    for (size_t index = 0; index < plan.stages.size(); ++index) {
      const std::string kernel = describe_kernel(compiled, index);
      for (const NodeId id : nodes_of(plan.stages[index])) {
        const Node& node = plan.graph[id];
        const auto add = [&](Computed& computed, const Span& sentence) {
          computed.sentence = sentence;
          computed.kernels.add(kernel);
          computed.kernels_by_name[node.name].insert(kernel);
        };
        add(computed_[location_of(node.span)], node.span);
        if (const Span* caller = node.span.caller.get()) {
          add(computed_[location_of(*caller)], *caller);
          add(called_[{caller->line, location_of(node.span)}], node.span);
        }
      }
    }
  }

  /// The trace meets the faults of reading again, and then knows what to offer for them.
  void report(const Diagnostic& fault, Offers offers) {
    // One missing checkpoint stops many sentences.
    if (wants_checkpoint(fault) && std::exchange(lacks_checkpoint_, true)) return;
    const auto [place, is_new] =
        reported_.try_emplace(location_of(fault.span) + fault.headline, problems_.size());
    if (is_new) problems_.push_back(problem_of(fault));
    if (offers == Offers::Unchecked || fault.offers.empty()) return;

    Problem& problem = problems_[place->second] = problem_of(fault);
    for (const std::string& offer : fault.offers) {
      problem.message += "\ntry: " + offer;
      if (document_.holds(fault.sentence))
        problem.fixes.push_back({document_.range_of(fault.sentence), offer});
    }
  }

  Problem problem_of(const Diagnostic& fault) const {
    Problem problem{place_of(fault), Severity::Error, fault.code, fault.headline};
    if (wants_more(fault)) {
      problem.severity = Severity::Information;
      problem.message = "what depends on this is not checked: " + fault.headline;
    }
    for (const Note& note : fault.notes) {
      if (!note.span.source) problem.message += "\nnote: " + note.text;
    }
    const std::string help = wants_checkpoint(fault)
                                 ? "`logosc lsp` takes `--model FOLDER` and `--set NAME=VALUE`"
                                 : fault.help;
    if (!help.empty()) problem.message += "\nhelp: " + help;

    if (fault.span.source && !document_.holds(fault.span)) {
      problem.message = fmt::format("{}: {}", short_location(fault.span), problem.message);
      problem.related.push_back(related({fault.span, "the fault is here"}));
    }
    for (const Note& note : fault.notes) {
      if (note.span.source) problem.related.push_back(related(note));
    }
    return problem;
  }

  RelatedPlace related(const Note& note) const {
    if (document_.holds(note.span)) {
      return {document_.uri(), document_.range_of(note.span), note.text};
    }
    return {uri_of(note.span.source->path), range_of(note.span), note.text};
  }

  /// A fault in a module is shown on the call that led to it, or else where the module is used.
  Range place_of(const Diagnostic& fault) const {
    if (document_.holds(fault.span)) return document_.range_of(fault.span);
    const Span* caller = fault.span.caller.get();
    // The calls that led to a fault are its last notes, innermost first.
    if (caller == nullptr && !fault.notes.empty()) caller = &fault.notes.back().span;
    if (caller != nullptr && document_.holds(*caller)) return document_.range_of(*caller);
    const Source& source = document_.source();
    const std::string module =
        fault.span.source ? std::filesystem::path(fault.span.source->path).stem().string() : "";
    for (const int line : use_lines(source)) {
      if (source.lines[line - 1].find(module) != std::string::npos) {
        return document_.range_of_line(line);
      }
    }
    return document_.range_of_line(first_code_line(source));
  }

  /// A module's sentence serves many calls, of which the one on the given line is meant.
  const Computed* computed_at(const std::string& origin, int line) const {
    if (const auto call = called_.find({line, origin}); call != called_.end()) return &call->second;
    const auto found = computed_.find(origin);
    return found == computed_.end() ? nullptr : &found->second;
  }

  /// A sentence may take several kernels, of which the one that has the tensor's name is meant.
  ShortList kernels_of(const NameUses& variable, const Held& held) const {
    const std::string& name = variable.name;
    ShortList kernels;
    for (const std::string& origin : held.origins) {
      const Computed* computed = computed_at(origin, variable.declaration.line);
      if (computed == nullptr) continue;
      const auto& by_name = computed->kernels_by_name;
      for (const auto& [node_name, texts] : by_name) {
        if (node_name != name && by_name.contains(name)) continue;
        for (const std::string& text : texts) kernels.add(text);
      }
    }
    return kernels;
  }

  std::vector<Remark> remarks() const {
    std::vector<Remark> remarks;
    for (const NameUses& name : names_of(*program_)) {
      const auto held = held_.find(location_of(name.declaration));
      if (held == held_.end()) continue;
      Remark remark{{document_.range_of(name.declaration)},
                    fmt::format("`{}` is {}", name.name, held->second.types.joined("; "))};
      for (const Span& use : name.uses) remark.ranges.push_back(document_.range_of(use));
      const std::string kernels = kernels_of(name, held->second).joined("\n\n");
      if (!kernels.empty()) remark.text += "\n\n" + kernels;
      remarks.push_back(std::move(remark));
    }
    for (const auto& [location, computed] : computed_) {
      if (!document_.holds(computed.sentence)) continue;
      remarks.push_back({{document_.range_of(computed.sentence)}, computed.kernels.joined("\n\n")});
    }
    return remarks;
  }

  const Document& document_;
  const Compiler& compiler_;
  const Options& options_;
  const Listener& listener_;
  std::shared_ptr<const Program> program_;
  std::unique_ptr<Checkpoint> checkpoint_;

  std::vector<Problem> problems_;
  std::map<std::string, size_t> reported_;  ///< A fault's place in `problems_`.
  bool lacks_checkpoint_ = false;
  std::map<std::string, Held> held_;          ///< By the location of the declaration.
  std::map<std::string, Computed> computed_;  ///< By the location of the sentence.

  /// A module's sentences again, by the line of the call and their own location.
  std::map<std::pair<int, std::string>, Computed> called_;
};

}  // namespace

void analyse(const Document& document, const DraftFinder& draft_of, const Compiler& compiler,
             const Options& options, const Listener& listener) {
  Analysis(document, compiler, options, listener).run(draft_of);
}

Problem unchecked(const Document& document, const std::string& reason) {
  return {document.range_of_line(first_code_line(document.source())), Severity::Information, "",
          "this file is not fully checked: " + reason};
}

}  // namespace logos::lsp
