// Runs the generated parser on each section, and copies its tree into plain values.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <span>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "frontend/syntax/layout.h"
#include "frontend/syntax/markdown.h"
#include "frontend/syntax/tree.h"
#include "grammar/LogosLexer.h"
#include "grammar/LogosParser.h"
#include "ir/unicode.h"

namespace logos::frontend {
namespace {

using antlr4::ParserRuleContext;
using antlr4::Token;
using Grammar = grammar::LogosParser;

constexpr std::string_view kRepeatForms =
    "`Repeat for NAME from FIRST to LAST:`, `Repeat for NAME in LIST:` or `Repeat N times:`";

/// What the rule that failed should look like, in the language's own words.
std::string_view form_of(const ParserRuleContext* context, const Token& found) {
  if (found.getType() == Grammar::OTHERWISE) return "an `If` block before `Otherwise`";
  for (; context != nullptr; context = dynamic_cast<ParserRuleContext*>(context->parent)) {
    switch (context->getRuleIndex()) {
      case Grammar::RuleLet: return "`Let NAME be VALUE.`";
      case Grammar::RuleConditional: return "`If CONDITION:`";
      case Grammar::RuleAlternative: return "`Otherwise:` or `Otherwise If CONDITION:`";
      case Grammar::RuleWhileLoop: return "`While CONDITION:`";
      case Grammar::RuleRepeatLoop: return kRepeatForms;
      case Grammar::RuleParameter: return "`NAME: TYPE`";
      case Grammar::RuleUseSection: return R"(`## Use "MODULE" and "MODULE"`)";
      case Grammar::RuleInterpolation:
      case Grammar::RulePlainTerm:
      case Grammar::RuleItem:
      case Grammar::RuleItems: return "a value";
      case Grammar::RuleReturning:
      case Grammar::RuleBreaking:
      case Grammar::RuleCommand: return "the end of the sentence";
      case Grammar::RuleFunctionSection:
        if (found.getLine() != context->start->getLine()) return "a sentence";
        return "`## To NAME (PARAMETER: TYPE) -> TYPE:`";
      case Grammar::RuleBlock:
        return context->children.size() == 1 ? "a new line after the colon" : "a sentence";
      case Grammar::RuleStatement: return "a sentence";
      default: break;
    }
  }
  return "a sentence";
}

/// Shows the lexer plain characters, and leaves the tokens those that were typed.
struct PlainStream : antlr4::ANTLRInputStream {
  size_t LA(ssize_t offset) override {
    const size_t next = ANTLRInputStream::LA(offset);
    return next == Token::EOF ? next : unicode::plain(static_cast<char32_t>(next));
  }
};

/// The generated parser recurses for each bracket and block.
class StackWatcher : public antlr4::tree::ParseTreeListener {
 public:
  explicit StackWatcher(const Span& span) : span_(span) {}

  void enterEveryRule(ParserRuleContext* /*rule*/) override { check_stack(span_); }
  void exitEveryRule(ParserRuleContext* /*rule*/) override {}
  void visitTerminal(antlr4::tree::TerminalNode* /*node*/) override {}
  void visitErrorNode(antlr4::tree::ErrorNode* /*node*/) override {}

 private:
  const Span& span_;
};

/// Parses one stretch of code, which starts at a given place in its source.
class Parser : antlr4::BaseErrorListener {
 public:
  Parser(const std::string& code, Span start) : start_(std::move(start)) {
    input_.load(code.data(), code.size(), /*lenient=*/false);
    lexer_.setLine(start_.line);
    lexer_.setCharPositionInLine(start_.column - 1);
  }

  Tokens tokens() { return lexer_.getAllTokens(); }

  /// The quick SLL strategy is right for all but faulty code, which LL then describes.
  template <class Context>
  Context* parse(Tokens tokens, Context* (Grammar::*rule)()) {
    antlr4::ListTokenSource& source = source_.emplace(std::move(tokens));
    Grammar& parser = parser_.emplace(&stream_.emplace(&source));
    auto& simulator = *parser.getInterpreter<antlr4::atn::ParserATNSimulator>();
    parser.addParseListener(&stack_watcher_);
    parser.removeErrorListeners();
    parser.setErrorHandler(std::make_shared<antlr4::BailErrorStrategy>());
    simulator.setPredictionMode(antlr4::atn::PredictionMode::SLL);
    try {
      return (parser.*rule)();
    } catch (const antlr4::ParseCancellationException&) {
      parser.reset();
    }
    parser.addErrorListener(this);
    parser.setErrorHandler(std::make_shared<antlr4::DefaultErrorStrategy>());
    simulator.setPredictionMode(antlr4::atn::PredictionMode::LL);
    return (parser.*rule)();
  }

 private:
  /// Ends the parse. Later faults mostly follow from the first, and ANTLR's recovery would crash
  /// on the layout's tokens, which come from no lexer.
  void syntaxError(antlr4::Recognizer* recognizer, Token* token, size_t /*line*/, size_t /*column*/,
                   const std::string& /*message*/, std::exception_ptr /*error*/) override {
    const bool at_end = token->getType() == Token::EOF;
    throw Failure(diagnose(Fault::Malformed, span_of(*token, start_.source),
                           form_of(dynamic_cast<Grammar*>(recognizer)->getContext(), *token),
                           at_end ? "nothing more" : quoted_token(token->getText())));
  }

  Span start_;
  StackWatcher stack_watcher_{start_};
  PlainStream input_;
  grammar::LogosLexer lexer_{&input_};
  std::optional<antlr4::ListTokenSource> source_;
  std::optional<antlr4::CommonTokenStream> stream_;
  std::optional<Grammar> parser_;
};

/// `letter` follows a backslash. An escape that means nothing stands for itself.
std::string unescaped(std::string_view letter) {
  if (letter == "n") return "\n";
  if (letter == "t") return "\t";
  const bool is_mark = letter.find_first_of("\\{}") == 0 || starts_with_quotation_mark(letter);
  return (is_mark ? "" : "\\") + std::string(letter);
}

class TreeCopier {
 public:
  explicit TreeCopier(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  std::vector<Sentence> sentences(const std::vector<Grammar::StatementContext*>& statements) {
    std::vector<Sentence> copies;
    copies.reserve(statements.size());
    for (Grammar::StatementContext* statement : statements) copies.push_back(sentence(*statement));
    return copies;
  }

  FunctionText function(Grammar::FunctionSectionContext& section) {
    FunctionText function{.span = between(*section.start, *section.COLON()->getSymbol()),
                          .result = phrase(section.result),
                          .body = sentences(section.statement())};
    for (Grammar::HeadingPartContext* part : section.headingPart()) {
      for (Grammar::ParameterContext* parameter : part->parameter())
        function.parameters.push_back({terms(parameter->name()), phrase(parameter->run())});
    }
    const Token* previous = nullptr;
    for (antlr4::tree::ParseTree* child : std::span(section.children).subspan(1)) {
      if (child == section.COLON()) break;
      spell(*child, previous, function.heading);
    }
    return function;
  }

  Term token_term(const Token& token) {
    Term term{.span = span_of(token, source_), .text = token.getText()};
    if (token.getType() == Grammar::TEXT) {
      split_text(term);
      return term;
    }
    term.text = unicode::canonical_name(unicode::plain(term.text));
    switch (token.getType()) {
      case Grammar::NUMBER: term.kind = Term::Kind::Number; break;
      case Grammar::STRAY: term.kind = Term::Kind::Stray; break;
      case Grammar::COLON:
      case Grammar::COMMA:
      case Grammar::OPERATOR: term.kind = Term::Kind::Operator; break;
      default: break;
    }
    term.keyword = lowercase(term.text);
    return term;
  }

  Terms phrase(ParserRuleContext* context) {
    Terms copies;
    if (context == nullptr) return copies;
    for (antlr4::tree::ParseTree* child : context->children) {
      auto* mark = dynamic_cast<antlr4::tree::TerminalNode*>(child);
      copies.push_back(mark != nullptr ? token_term(*mark->getSymbol())
                                       : term(*dynamic_cast<ParserRuleContext*>(child)));
    }
    return copies;
  }

 private:
  /// Appends the tokens of `tree`, with one space wherever the source has any, or a comment.
  void spell(antlr4::tree::ParseTree& tree, const Token*& previous, std::string& text) const {
    for (antlr4::tree::ParseTree* child : tree.children) spell(*child, previous, text);
    auto* leaf = dynamic_cast<antlr4::tree::TerminalNode*>(&tree);
    if (leaf == nullptr) return;
    const Token& token = *leaf->getSymbol();
    if (previous != nullptr && !touch(span_of(*previous, source_), span_of(token, source_)))
      text += ' ';
    text += token.getType() == Grammar::ARROW
                ? "->"
                : unicode::canonical_name(unicode::plain(token.getText()));
    previous = &token;
  }

  Span between(const Token& first, const Token& last) const {
    return covering(span_of(first, source_), span_of(last, source_));
  }

  /// A sentence of `kind`, with its phrase and any block.
  Sentence start(Sentence::Kind kind, ParserRuleContext& context, Grammar::PhraseContext* words,
                 Grammar::BlockContext* block = nullptr) {
    Sentence sentence{
        .kind = kind,
        .span = between(*context.start, block != nullptr ? *block->start : *context.stop),
        .phrase = phrase(words)};
    check_stack(sentence.span);
    if (block != nullptr) sentence.body = sentences(block->statement());
    return sentence;
  }

  /// `Repeat N times` counts from 1 to N, under a name that no sentence can spell.
  Sentence counted(Sentence loop, Grammar::RepetitionsContext& repetitions) {
    loop.phrase = phrase(&repetitions);
    if (const Term& first = loop.phrase.front(); loop.phrase.back().keyword != "times")
      fail(Fault::Malformed, first.span, kRepeatForms, '`' + first.text + '`');
    loop.name = {.span = loop.phrase.back().span, .text = "the repetition"};
    loop.qualifier = {{Term::Kind::Number, loop.phrase.front().span, "1", "1"}};
    loop.phrase.pop_back();
    return loop;
  }

  Sentence sentence(Grammar::StatementContext& statement) {
    using enum Sentence::Kind;
    if (auto* let = statement.let()) {
      Sentence copy = start(Let, *let, let->phrase());
      copy.name = token_term(*let->name()->start);
      copy.qualifier = terms(let->type);
      if (let->AT() != nullptr) spell_out_formula(*let, copy.phrase);
      return copy;
    }
    if (auto* command = statement.command()) {
      Sentence copy = start(Command, *command, command->phrase(), command->block());
      copy.phrase.insert(copy.phrase.begin(), token_term(*command->start));
      return copy;
    }
    if (auto* branch = statement.conditional()) {
      Sentence copy = start(If, *branch, branch->phrase(), branch->block());
      for (Grammar::AlternativeContext* other : branch->alternative()) {
        copy.alternatives.push_back(start(Otherwise, *other, other->phrase(), other->block()));
      }
      return copy;
    }
    if (auto* loop = statement.repeatLoop()) {
      Sentence copy = start(Repeat, *loop, loop->phrase(), loop->block());
      if (loop->repetitions() != nullptr) return counted(std::move(copy), *loop->repetitions());
      copy.name = token_term(*loop->name()->start);
      copy.qualifier = terms(loop->rest);
      if (loop->head != nullptr) copy.qualifier.insert(copy.qualifier.begin(), term(*loop->head));
      return copy;
    }
    if (auto* loop = statement.whileLoop()) {
      return start(While, *loop, loop->phrase(), loop->block());
    }
    if (auto* exit = statement.returning()) return start(Return, *exit, exit->phrase());
    return start(Break, statement, nullptr);
  }

  /// `Let Y at i, j be E` is short for `Let Y be a tensor whose item at i, j is E`.
  void spell_out_formula(Grammar::LetContext& let, Terms& value) {
    Terms words;
    const auto add = [&](const std::string& word, antlr4::tree::TerminalNode* place) {
      words.push_back(
          {.span = span_of(*place->getSymbol(), source_), .text = word, .keyword = word});
    };
    for (const char* word : {"a", "tensor", "whose", "item", "at"}) add(word, let.AT());
    std::ranges::move(phrase(let.indices()), std::back_inserter(words));
    add("is", let.BE());
    value.insert(value.begin(), words.begin(), words.end());
  }

  template <class Context>
  Terms terms(const std::vector<Context*>& contexts) {
    Terms copies;
    copies.reserve(contexts.size() + 1);
    for (Context* context : contexts) copies.push_back(term(*context));
    return copies;
  }

  Term term(ParserRuleContext& context) {
    if (context.start == context.stop) return token_term(*context.start);
    const bool is_list = context.start->getType() == Grammar::OPEN_LIST;
    Term term{.kind = is_list ? Term::Kind::Brackets : Term::Kind::Parentheses,
              .span = between(*context.start, *context.stop),
              .text = context.start->getText()};
    check_stack(term.span);
    if (auto* items = context.getRuleContext<Grammar::PlainTermContext>(0)->items()) {
      for (Grammar::ItemContext* item : items->item()) term.items.push_back(phrase(item));
    }
    return term;
  }

  /// Resolves a text's escapes, and parses what stands in its braces.
  void split_text(Term& term) {
    term.kind = Term::Kind::Text;
    std::string_view rest = unicode::slice(term.text, 1, unicode::length(term.text) - 2);
    int column = term.span.column + 1;
    term.pieces.emplace_back();
    while (!rest.empty()) {
      std::string_view taken = unicode::slice(rest, 0, 1);
      if (rest.starts_with('\\')) {
        taken = unicode::slice(rest, 0, 2);
        term.pieces.back() += unescaped(taken.substr(1));
      } else if (rest.starts_with("{{") || rest.starts_with("}}")) {
        term.pieces.back() += taken;
        taken = rest.substr(0, 2);
      } else if (rest.starts_with('{')) {
        const size_t close = rest.find('}');
        if (close == std::string_view::npos) fail(Fault::BadInterpolation, term.span, rest);
        taken = rest.substr(0, close + 1);
        add_interpolation(term, taken, {source_, term.span.line, column + 1});
      } else {
        term.pieces.back() += taken;
      }
      column += static_cast<int>(unicode::length(taken));
      rest.remove_prefix(taken.size());
    }
  }

  void add_interpolation(Term& term, std::string_view braces, const Span& start) {
    constexpr int kMostDecimals = 100;
    std::string_view code = braces.substr(1, braces.size() - 2);
    std::optional<int> decimals;
    if (const size_t colon = code.find(":."); colon != std::string_view::npos) {
      std::string_view digits = code.substr(colon + 2);
      if (digits.ends_with('f')) digits.remove_suffix(1);  // As Python spells it.
      int count = -1;
      const char* end = std::from_chars(digits.begin(), digits.end(), count).ptr;
      if (end != digits.end() || count < 0 || count > kMostDecimals) {
        fail(Fault::BadInterpolation, term.span, braces);
      }
      decimals = count;
      code = code.substr(0, colon);
    }
    Parser parser(std::string(code), start);
    Tokens tokens = parser.tokens();
    if (tokens.empty()) fail(Fault::BadInterpolation, term.span, braces);
    if (tokens.size() > limit::kNesting) {
      fail(Fault::PastLimit, term.span, limit::kNesting, "words between braces");
    }
    term.items.push_back(
        phrase(parser.parse(std::move(tokens), &Grammar::interpolation)->phrase()));
    term.decimals.push_back(decimals);
    term.pieces.emplace_back();
  }

  std::shared_ptr<const Source> source_;
};

/// Prose and comments may be in any encoding, but code that was not UTF-8 cannot be read.
void check_encoding(const Tokens& tokens, const std::shared_ptr<const Source>& source) {
  for (const auto& token : tokens) {
    if (token->getText().find("\uFFFD") == std::string::npos) continue;
    fail(Fault::NotText, span_of(*token, source),
         "this is in another encoding, such as Latin-1 or Windows-1252");
  }
}

void parse_section(const Section& section, bool is_utf8, FileText& file,
                   std::vector<Diagnostic>& faults) {
  const std::shared_ptr<const Source>& source = file.start.source;
  const Span heading = whole_line(source, section.line);
  Parser parser(section.code, heading);
  TreeCopier copier(source);
  Tokens tokens = parser.tokens();
  if (!is_utf8) check_encoding(tokens, source);
  if (section.kind == Section::Kind::Use) {
    for (auto* text : parser.parse(std::move(tokens), &Grammar::useSection)->TEXT()) {
      file.uses.push_back(copier.token_term(*text->getSymbol()));
    }
    return;
  }

  const bool is_function = section.kind == Section::Kind::Function;
  const size_t faults_before = faults.size();
  tokens = lay_out(std::move(tokens), is_function, source, faults);
  if (faults.size() != faults_before) return;
  if (is_function) {
    auto* tree = parser.parse(std::move(tokens), &Grammar::functionSection);
    file.functions.push_back(copier.function(*tree));
  } else if (tokens.empty()) {
    file.functions.push_back({.span = heading});
  } else {
    auto* tree = parser.parse(std::move(tokens), &Grammar::mainSection);
    file.functions.push_back({.span = heading, .body = copier.sentences(tree->statement())});
  }
}

}  // namespace

FunctionText parse_function(const Section& section, const std::shared_ptr<const Source>& source) {
  FileText file{{source}};
  std::vector<Diagnostic> faults;
  parse_section(section, /*is_utf8=*/true, file, faults);
  if (!faults.empty()) throw Failure(faults.front());
  return std::move(file.functions.front());
}

Terms parse_terms(const std::string& text) {
  const Span start{split_into_lines(text, ""), 1, 1, 1, 1};
  try {
    Parser parser(text, start);
    Tokens tokens = parser.tokens();
    if (tokens.empty()) return {};
    return TreeCopier(start.source)
        .phrase(parser.parse(std::move(tokens), &Grammar::interpolation)->phrase());
  } catch (const Failure&) {
    return {};
  }
}

FileText parse_structure(const std::string& text, const std::string& path) {
  const Span start{split_into_lines("", path), 1, 1, 1, 1};
  if (text.find('\0') != std::string::npos) {
    throw Error(diagnose(Fault::NotText, start, "it has zero bytes, as UTF-16 and .docx files do"));
  }
  if (std::ssize(text) > limit::kTextBytes) {
    throw Error(diagnose(Fault::PastLimit, start, limit::kTextBytes, "bytes in a file"));
  }
  FileText file{{split_into_lines(text, path), 1, 1, 1, 1}};
  const bool is_utf8 = unicode::repaired(text) == text;
  std::vector<Diagnostic> faults;
  for (const Section& section : code_sections(*file.start.source)) {
    if (faults.size() >= limit::kErrors) break;
    try {
      parse_section(section, is_utf8, file, faults);
    } catch (const Failure& failure) {
      faults.push_back(failure.diagnostic);
    }
  }
  if (faults.empty()) return file;
  faults.resize(std::min<size_t>(faults.size(), limit::kErrors));
  throw Error(std::move(faults));
}

}  // namespace logos::frontend
