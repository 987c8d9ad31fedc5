#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "driver/compiler.h"
#include "driver/reports/json_writing.h"
#include "frontend/catalogue.h"

namespace logos::cli {
namespace {

using frontend::Catalogue;

std::string to_json(const Catalogue::Entries& entries) {
  using namespace json_writing;
  const auto of_example = [](const Catalogue::Example& example) {
    return Json{{"text", example.text},
                {"pytorch", example.pytorch.empty() ? Json() : Json(example.pytorch)}};
  };
  const auto of_entry = [&](const Catalogue::Entry* entry) {
    return Json{{"subject", entry->subject},
                {"form", entry->form},
                {"meaning", entry->meaning},
                {"wordings", entry->wordings},
                {"examples", list_of(entry->examples, of_example)}};
  };
  return spell({{"version", 1}, {"phrases", list_of(entries, of_entry)}});
}

/// A common word is in dozens of phrases, which in full would scroll the best out of sight.
std::string best_in_full(const Catalogue::Entries& found) {
  const auto rest = found.begin() + std::min<ptrdiff_t>(std::ssize(found), 5);
  const std::string best = frontend::details_of({found.begin(), rest});
  if (rest == found.end()) return best;
  return best + "\nAlso:\n" + frontend::lines_of({rest, found.end()});
}

}  // namespace

void phrases_command(const Arguments& arguments) {
  const Catalogue catalogue(stdlib_folder());
  const std::string& word = arguments.subject;
  if (word.empty())
    return print(arguments.json ? to_json(catalogue.all()) : frontend::listing_of(catalogue.all()));
  const Catalogue::Entries found = catalogue.find(word);
  if (found.empty()) {
    const std::string near = catalogue.nearest_word(word);
    throw std::runtime_error(fmt::format("no phrase has the word `{}`; {}", word,
                                         near.empty() ? "`logosc phrases` lists them all"
                                                      : fmt::format("did you mean `{}`?", near)));
  }
  print(arguments.json ? to_json(found) : best_in_full(found));
}

}  // namespace logos::cli
