#include "frontend/outline.h"

#include <algorithm>
#include <cctype>
#include <span>

#include "frontend/reading/prelude.h"
#include "frontend/reading/program.h"
#include "frontend/syntax/markdown.h"

namespace logos {
namespace {

using namespace frontend;
using Place = Template::Place;

/// The elements from `begin` to `end`, without the clauses among them.
Template words_template(const Phrase& phrase, size_t begin, size_t end) {
  Template result{"", {""}, {}, Place::WithinSentence};
  for (size_t index = begin; index < end;) {
    const Element& element = phrase.elements[index];
    if (element.shown.empty()) {
      const bool skips =
          element.kind == Element::Kind::Clause || element.kind == Element::Kind::Jump;
      index = skips ? element.target : index + 1;
      continue;
    }
    const char* space = result.form.empty() ? "" : " ";
    result.form += space + element.shown;
    result.words.back() += space;
    if (element.kind == Element::Kind::Word) {
      result.words.back() += element.shown;
    } else {
      result.holes.push_back(element.shown);
      result.words.emplace_back();
    }
    ++index;
  }
  return result;
}

Template call_template(const Phrase& phrase) {
  Template result{"", {phrase.call_name() + '('}, {}, {}};
  for (const Slot& slot : phrase.slots) {
    result.holes.push_back(slot.name);
    result.words.emplace_back(&slot == &phrase.slots.back() ? "" : ", ");
  }
  result.words.back() += ')';
  return result;
}

Place place_of(const Phrase& phrase) {
  if (phrase.level == Level::Sentence) return Place::SentenceStart;
  const Function* function = phrase.function;
  return function == nullptr || function->is_in_prelude() || phrase.is_infix()
             ? Place::WithinSentence
             : Place::Anywhere;
}

void add_templates(const Vocabulary& vocabulary, const std::string& module,
                   std::vector<Template>& templates) {
  const auto add = [&](Template entry) {
    // An operator is quicker typed than chosen, and a clause that starts with a hole has no word.
    const auto first = static_cast<unsigned char>(entry.words[0][0]);
    if (std::isalpha(first) == 0 && first < 0x80) return;
    entry.module = module;
    templates.push_back(std::move(entry));
  };
  for (const Phrase& phrase : vocabulary.phrases()) {
    const std::vector<Element>& elements = phrase.elements;
    if (elements.empty() && phrase.function != nullptr && phrase.function->is_in_prelude())
      continue;
    Template whole = elements.empty()
                         ? call_template(phrase)
                         : words_template(phrase, phrase.is_infix() ? 1 : 0, elements.size());
    whole.form = phrase.form;
    whole.place = place_of(phrase);
    if (whole.place == Place::SentenceStart) whole.words.back() += '.';
    add(std::move(whole));
    for (size_t index = 0; index < elements.size(); ++index) {
      if (elements[index].kind != Element::Kind::Clause) continue;
      add(words_template(phrase, index + 1, elements[index].target));
    }
  }
}

/// A function's heading ends at the first colon outside its parameters.
std::string heading_of(const Section& section) {
  int depth = 0;
  const auto colon = std::ranges::find_if(section.code, [&](char mark) {
    depth += (mark == '(' ? 1 : 0) - (mark == ')' ? 1 : 0);
    return mark == ':' && depth == 0;
  });
  const bool is_whole = section.kind == Section::Kind::Use || colon == section.code.end();
  return "##" + (is_whole ? section.code : std::string(section.code.begin(), colon + 1));
}

/// Where the comment or the text that starts at `start` ends, or npos if it runs off the end.
/// Anything else is one byte long.
size_t end_of_token(std::string_view code, size_t start) {
  const std::string_view rest = code.substr(start);
  if (rest.starts_with('#')) return code.find('\n', start);
  const std::string_view closing = rest.starts_with('"') ? "\"" : rest.starts_with("“") ? "”" : "";
  if (closing.empty()) return start + 1;
  for (size_t at = start + 1; at < code.size(); at += code[at] == '\\' ? 2 : 1) {
    if (code[at] == '\n') return at;
    if (code.substr(at).starts_with(closing)) return at + closing.size();
  }
  return std::string_view::npos;
}

class UseCollector {
 public:
  explicit UseCollector(std::span<NameUses> names) : names_(names) {}

  void visit(const Block& block) {
    for (const Statement& statement : block.statements) {
      std::visit([this](const auto& form) { visit(form); }, statement.form);
    }
  }

 private:
  void visit(const Let& let) { visit(let.value); }
  void visit(const Return& exit) { visit(exit.value); }
  void visit(const Break& /*exit*/) {}
  void visit(const Command& command) { visit(command.phrase); }

  void visit(const If& conditional) {
    for (const Branch& branch : conditional.branches) {
      visit(branch.condition);
      visit(branch.body);
    }
  }

  void visit(const While& loop) {
    visit(loop.condition);
    visit(loop.body);
  }

  void visit(const Repeat& loop) {
    visit(loop.first);
    visit(loop.last);
    visit(loop.body);
  }

  void visit(const Expr* expr) {
    if (expr == nullptr) return;
    if (const auto* name = expr->as<Name>(); name != nullptr && name->variable != kNone) {
      names_[name->variable].uses.push_back(expr->span);
    }
    for (const Expr* operand : expr->operands) visit(operand);
  }

  std::span<NameUses> names_;
};

}  // namespace

std::vector<Template> built_in_templates(const std::filesystem::path& stdlib) {
  // The grammar's own sentences, which are in no vocabulary.
  std::vector<Template> templates{
      {"Let NAME be VALUE", {"Let ", " be ", "."}, {"NAME", "VALUE"}, Place::SentenceStart},
      {"Let NAME at INDICES be VALUE",
       {"Let ", " at ", " be ", "."},
       {"NAME", "INDICES", "VALUE"},
       Place::SentenceStart},
      {"If CONDITION", {"If ", ":"}, {"CONDITION"}, Place::SentenceStart},
      {"Otherwise If CONDITION", {"Otherwise If ", ":"}, {"CONDITION"}, Place::SentenceStart},
      {"Otherwise", {"Otherwise:"}, {}, Place::SentenceStart},
      {"While CONDITION", {"While ", ":"}, {"CONDITION"}, Place::SentenceStart},
      {"Repeat for i from FIRST to LAST",
       {"Repeat for ", " from ", " to ", ":"},
       {"i", "FIRST", "LAST"},
       Place::SentenceStart},
      {"Repeat for each x in XS",
       {"Repeat for each ", " in ", ":"},
       {"x", "XS"},
       Place::SentenceStart},
      {"Return VALUE", {"Return ", "."}, {"VALUE"}, Place::SentenceStart},
      {"Break", {"Break."}, {}, Place::SentenceStart}};
  add_templates(built_in_vocabulary(), "", templates);
  add_templates(Prelude::of(stdlib).vocabulary(), "prelude", templates);
  return templates;
}

std::vector<Template> templates_of(const Source& source, const std::filesystem::path& stdlib,
                                   const DraftFinder& draft_of) {
  std::vector<Template> templates;
  for (const Section& section : code_sections(source)) {
    if (section.kind == Section::Kind::Main) continue;
    std::shared_ptr<const Program> program;
    try {
      program = parse_text(heading_of(section), source.path, stdlib, draft_of);
    } catch (const Error&) {
      continue;  // A heading that is half typed defines nothing yet.
    }
    const Module& file = program->modules.front();
    add_templates(file.vocabulary, file.path, templates);
    for (const Module* used : file.uses) add_templates(used->vocabulary, used->path, templates);
  }
  return templates;
}

std::optional<std::string> sentence_before(const Source& source, int line, size_t offset) {
  Source above{source.path, source.lines};
  above.lines.resize(line);
  above.lines.back().resize(offset);
  const std::vector<Section> sections = code_sections(above);
  if (sections.empty()) return std::nullopt;
  const std::string& code = sections.back().code;
  const int64_t last_line = sections.back().line + std::ranges::count(code, '\n');
  if (line == sections.back().line || line != last_line) return std::nullopt;

  std::string sentence;
  char last_mark = 0;
  for (size_t at = 0, end = 0; at < code.size(); at = end) {
    end = end_of_token(code, at);
    if (end == std::string::npos) return std::nullopt;
    if (code[at] == '#') continue;
    const bool is_space = std::isspace(static_cast<unsigned char>(code[at])) != 0;
    if ((last_mark == '.' && is_space) || (last_mark == ':' && code[at] == '\n')) sentence.clear();
    if (!is_space) last_mark = code[at];
    if (!is_space || !sentence.empty()) sentence.append(code, at, end - at);
  }
  return sentence;
}

std::vector<int> use_lines(const Source& source) {
  std::vector<int> lines;
  for (const Section& section : code_sections(source)) {
    if (section.kind == Section::Kind::Use) lines.push_back(section.line);
  }
  return lines;
}

int first_code_line(const Source& source) {
  const std::vector<Section> sections = code_sections(source);
  return sections.empty() ? 1 : sections.front().line;
}

std::vector<NameUses> names_of(const Program& program) {
  std::vector<NameUses> names;
  for (const Function& function : program.modules.front().functions) {
    for (const VariableInfo& variable : function.variables) {
      names.push_back({variable.name, variable.span});
    }
    UseCollector(std::span(names).last(function.variables.size())).visit(function.body);
  }
  return names;
}

const std::vector<Diagnostic>& reading_faults(const Program& program) { return program.faults; }

}  // namespace logos
