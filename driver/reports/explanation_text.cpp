// An explanation in words.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "driver/reports/explanation.h"
#include "driver/reports/wording.h"
#include "driver/tuning/schedule_book.h"

namespace logos {
namespace {

std::string quote_sentences(const std::vector<Span>& sentences, const std::string& indent) {
  TextTable rows;
  for (const Span& sentence : sentences) {
    rows.push_back({indent + short_location(sentence), sentence_at(sentence)});
  }
  return spell_table(rows, "<<");
}

std::string how_often(int times) { return times > 1 ? fmt::format(" ({} times)", times) : ""; }

std::string spell_launch(const LaunchReport& launch, int number, int times) {
  const std::string indent = times > 1 ? "    " : "";
  std::string text = fmt::format("{}{}. {}{}: moves {}", indent, number, launch.name,
                                 how_often(times), spell_bytes(launch.bytes));
  if (launch.unfused.launches > 1) {
    text += fmt::format(" (unfused: {} in {})", spell_bytes(launch.unfused.bytes),
                        counted(launch.unfused.launches, "launch"));
  }
  text += fmt::format(", costs {:.2g}\n", launch.cost);
  if (!launch.classes.empty()) {
    text += fmt::format("{}   classes: {}\n", indent, fmt::join(launch.classes, ", "));
  }
  text += fmt::format("{}   schedule: {} ({})\n", indent, spell_briefly(launch.schedules),
                      name_of(launch.origin));
  return text + quote_sentences(launch.sentences, indent + "   ") + '\n';
}

std::string spell_run(const Explanation& explanation, const LaunchRun& run) {
  std::string text;
  if (run.count > run.length) {
    text = fmt::format("Launches {} to {} repeat in this order:\n\n", run.first + 1,
                       run.first + run.count);
  }
  for (int index = run.first; index < run.first + run.length; ++index) {
    text += spell_launch(explanation.launches[index], index + 1, run.times(index));
  }
  return text;
}

std::string spell_totals(const Explanation& explanation) {
  const auto row = [](const char* label, const Traffic& traffic) {
    return std::vector<std::string>{label, std::to_string(traffic.launches),
                                    spell_bytes(traffic.bytes)};
  };
  const MemoryReport& memory = explanation.memory;
  return spell_table({{"", "launches", "bytes moved"},
                      row("this plan", explanation.fused),
                      row("unfused", explanation.unfused)},
                     "<>>") +
         fmt::format(
             "\nPeak memory: {} (constants {}, state {}, inputs {}, results {}, temporaries {})\n",
             spell_bytes(memory.peak()), spell_bytes(memory.constants), spell_bytes(memory.state),
             spell_bytes(memory.inputs), spell_bytes(memory.results),
             spell_bytes(memory.temporaries));
}

}  // namespace

std::string headline_of(const DeclinedReport& declined) {
  return fmt::format("Declined {}{}: {}", declined.class_id, how_often(declined.times),
                     declined.reason);
}

std::string headline_of(const CopyReport& copy) {
  return fmt::format("Copied {} of {}{}: a write would destroy it before it is read",
                     spell_bytes(copy.bytes), copy.tensor, how_often(copy.times));
}

std::string headline_of(const RoundingReport& rounding) {
  return fmt::format("Rounded {} to {}{}", rounding.tensor, name_of(rounding.format),
                     how_often(rounding.times));
}

std::string to_string(const Explanation& explanation) {
  std::string text =
      fmt::format("{} on {}: {} of {}\n\n", explanation.subject, explanation.target,
                  counted(explanation.fused.launches, "launch"),
                  counted(std::ssize(explanation.compiled.module.kernels), "kernel"));
  for (const LaunchRun& run : explanation.runs) text += spell_run(explanation, run);
  for (const DeclinedReport& declined : explanation.declined) {
    text += headline_of(declined) + '\n' + quote_sentences(declined.sentences, "   ") + '\n';
  }
  for (const CopyReport& copy : explanation.copies) {
    text += headline_of(copy) + '\n' + quote_sentences({copy.sentence}, "   ") + '\n';
  }
  for (const RoundingReport& rounding : explanation.roundings) {
    text += headline_of(rounding) + '\n' + quote_sentences({rounding.sentence}, "   ") + '\n';
  }
  return text + spell_totals(explanation);
}

}  // namespace logos
