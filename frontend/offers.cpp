#include "frontend/offers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "frontend/reading/program.h"
#include "frontend/tracing/interpreter.h"
#include "ir/unicode.h"

namespace logos::frontend {
namespace {

constexpr size_t kMostOffers = 3;
constexpr int kMostTrials = 60;  // Each traces the whole program.
constexpr int kMostRounds = 3;

std::string text_of(const Source& source) {
  return fmt::format("{}\n", fmt::join(source.lines, "\n"));
}

/// The whole file, with `words` on the first line of `sentence`. No line changes its number.
std::string file_with(const Span& sentence, const std::string& words) {
  Source source = *sentence.source;
  const std::string& last = source.lines[sentence.end_line - 1];
  const std::string after(unicode::slice(last, sentence.end_column - 1, unicode::length(last)));
  std::string& first = source.lines[sentence.line - 1];
  first = fmt::format("{}{}{}", unicode::slice(first, 0, sentence.column - 1), words, after);
  std::fill(source.lines.begin() + sentence.line, source.lines.begin() + sentence.end_line, "");
  return text_of(source);
}

class Checker {
 public:
  Checker(const Program& program, Environment environment)
      : program_(program), environment_(std::move(environment)) {
    environment_.most_traced_sentences =
        std::min<int64_t>(environment_.most_traced_sentences, 100'000);
    environment_.fill = nullptr;
    environment_.warn = nullptr;
    environment_.on_tensor = nullptr;
    environment_.on_int_setting = nullptr;
    environment_.rewrite = nullptr;
  }

  void keep_those_that_compile(Diagnostic& diagnostic) {
    kept_.clear();
    tried_.clear();
    if (diagnostic.sentence.source) try_each(diagnostic.sentence, diagnostic.offers, 1);
    diagnostic.offers = kept_;
  }

 private:
  void try_each(const Span& sentence, const std::vector<std::string>& offers, int round) {
    for (const std::string& offer : offers) {
      if (kept_.size() == kMostOffers || trials_ == kMostTrials) return;
      // The same words in another order say nothing new.
      const auto repeats = [&](const std::string& kept) {
        return std::ranges::is_permutation(kept, offer) &&
               std::ranges::count(offer, '(') == std::ranges::count(text_at(sentence), '(');
      };
      if (std::ranges::any_of(kept_, repeats) || !tried_.insert(offer).second) continue;
      ++trials_;
      const std::optional<Diagnostic> fault = fault_with(sentence, offer);
      if (!fault) {
        kept_.push_back(offer);
      } else if (round < kMostRounds &&
                 is_one_of(*fault, {Fault::TwoReadings, Fault::NoSuchAxis, Fault::CannotRepeat,
                                    Fault::Ambiguous})) {
        try_each(sentence, fault->offers, round + 1);
      }
    }
  }

  /// The fault that the sentence has with these words, if any.
  std::optional<Diagnostic> fault_with(const Span& sentence, const std::string& words) const {
    const std::string changed = file_with(sentence, words);
    const DraftFinder draft_of =
        [&](const std::filesystem::path& path) -> std::optional<std::string> {
      if (path == sentence.source->path) return changed;
      const auto module = std::ranges::find(program_.modules, path.string(), &Module::path);
      if (module == program_.modules.end()) return std::nullopt;
      return text_of(*module->start.source);
    };
    const std::string& path = program_.modules.front().path;
    const auto is_here = [&](const Span& span) {
      return span.source && span.source->path == sentence.source->path &&
             span.line == sentence.line;
    };
    try {
      const auto program = parse_text(draft_of(path).value_or(""), path, program_.stdlib, draft_of);
      Interpreter(*program, environment_, nullptr).run();
    } catch (const Error& error) {
      for (const Diagnostic& fault : error.diagnostics()) {
        const bool needs_a_run =
            is_one_of(fault, {Fault::NeedsRun, Fault::RunTimeRows, Fault::RunTimeNumber});
        if (!needs_a_run && (is_here(fault.span) || is_here(fault.sentence))) return fault;
      }
    }
    return std::nullopt;
  }

  const Program& program_;
  Environment environment_;
  std::vector<std::string> kept_;
  std::set<std::string> tried_;
  int trials_ = 0;
};

}  // namespace

Error with_checked_offers(const Error& error, const Program& program,
                          const Environment& environment) {
  const auto has_offers = [](const Diagnostic& fault) { return !fault.offers.empty(); };
  if (std::ranges::none_of(error.diagnostics(), has_offers)) return error;
  std::vector<Diagnostic> faults = error.diagnostics();
  Checker checker(program, environment);
  for (Diagnostic& fault : faults) checker.keep_those_that_compile(fault);
  return Error(std::move(faults));
}

}  // namespace logos::frontend
