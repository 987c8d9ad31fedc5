// Runs the generated parser on each section, and copies its tree into plain values.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "frontend/faults.h"
#include "frontend/syntax/layout.h"
#include "frontend/syntax/markdown.h"
#include "frontend/syntax/tree.h"
#include "grammar/LogosLexer.h"
#include "grammar/LogosParser.h"

namespace logos::frontend {
namespace {

using antlr4::ParserRuleContext;
using antlr4::Token;
using Grammar = grammar::LogosParser;

/// What the rule that failed should look like, in the language's own words.
std::string_view form_of(const ParserRuleContext* context, const Token& found) {
  if (found.getType() == Grammar::OTHERWISE) return "an `If` block before `Otherwise`";
  for (; context != nullptr; context = dynamic_cast<ParserRuleContext*>(context->parent)) {
    switch (context->getRuleIndex()) {
      case Grammar::RuleLet: return "`Let NAME be VALUE.`";
      case Grammar::RuleConditional: return "`If CONDITION:`";
      case Grammar::RuleAlternative: return "`Otherwise:` or `Otherwise If CONDITION:`";
      case Grammar::RuleWhileLoop: return "`While CONDITION:`";
      case Grammar::RuleRepeatLoop:
        return "`Repeat for NAME from FIRST to LAST:` or `Repeat for NAME in LIST:`";
      case Grammar::RuleParameter: return "`NAME: TYPE`";
      case Grammar::RuleUseSection: return R"(`## Use "MODULE" and "MODULE"`)";
      case Grammar::RuleInterpolation:
      case Grammar::RulePlainTerm:
      case Grammar::RuleItems: return "a value";
      case Grammar::RuleReturning:
      case Grammar::RuleBreaking:
      case Grammar::RuleCommand: return "the end of the sentence";
      case Grammar::RuleFunctionSection:
        if (found.getLine() != context->start->getLine()) return "a sentence";
        return "`## To NAME (PARAMETER: TYPE) -> TYPE:`";
      case Grammar::RuleStatement:
      case Grammar::RuleBlock: return "a sentence";
      default: break;
    }
  }
  return "a sentence";
}

/// Parses one stretch of code, which starts at a given place in its source.
class Parser : antlr4::BaseErrorListener {
 public:
  Parser(const std::string& code, Span start) : start_(std::move(start)) {
    input_.load(code.data(), code.size(), /*lenient=*/true);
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
    Context* tree = (parser.*rule)();
    if (fault_) throw Failure(*fault_);
    return tree;
  }

 private:
  void syntaxError(antlr4::Recognizer* recognizer, Token* token, size_t /*line*/, size_t /*column*/,
                   const std::string& /*message*/, std::exception_ptr /*error*/) override {
    if (fault_) return;  // Later ones mostly follow from the first.
    const bool at_end = token->getType() == Token::EOF;
    fault_ = diagnose(Fault::Malformed, span_of(*token, start_.source),
                      form_of(dynamic_cast<Grammar*>(recognizer)->getContext(), *token),
                      at_end ? "nothing more" : fmt::format("`{}`", token->getText()));
  }

  Span start_;
  antlr4::ANTLRInputStream input_;
  grammar::LogosLexer lexer_{&input_};
  std::optional<antlr4::ListTokenSource> source_;
  std::optional<antlr4::CommonTokenStream> stream_;
  std::optional<Grammar> parser_;
  std::optional<Diagnostic> fault_;
};

int count_code_points(std::string_view text) {
  return static_cast<int>(std::ranges::count_if(text, starts_code_point));
}

char escaped(char letter) {
  if (letter == 'n') return '\n';
  return letter == 't' ? '\t' : letter;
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
      HeadingPart& copy = function.heading.emplace_back();
      if (part->name() != nullptr) copy.word = part->getText();
      for (Grammar::ParameterContext* parameter : part->parameter()) {
        copy.parameters.push_back({terms(parameter->name()), phrase(parameter->phrase())});
      }
    }
    return function;
  }

  Term token_term(const Token& token) {
    Term term{.span = span_of(token, source_), .text = token.getText()};
    switch (token.getType()) {
      case Grammar::NUMBER: term.kind = Term::Kind::Number; break;
      case Grammar::STRAY: term.kind = Term::Kind::Stray; break;
      case Grammar::TEXT: split_text(term); break;
      case Grammar::OPERATOR: term.kind = Term::Kind::Operator; [[fallthrough]];
      default: term.keyword = lowercase(term.text);
    }
    return term;
  }

 private:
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
    if (block != nullptr) sentence.body = sentences(block->statement());
    return sentence;
  }

  Sentence sentence(Grammar::StatementContext& statement) {
    using enum Sentence::Kind;
    if (auto* let = statement.let()) {
      Sentence copy = start(Let, *let, let->phrase());
      copy.name = token_term(*let->name()->start);
      copy.qualifier = terms(let->type);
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
      copy.name = token_term(*loop->name()->start);
      copy.qualifier = terms(loop->rest);
      if (loop->head != nullptr) copy.qualifier.insert(copy.qualifier.begin(), term(*loop->head));
      return copy;
    }
    if (auto* loop = statement.whileLoop())
      return start(While, *loop, loop->phrase(), loop->block());
    if (auto* exit = statement.returning()) return start(Return, *exit, exit->phrase());
    return start(Break, statement, nullptr);
  }

  Terms phrase(Grammar::PhraseContext* context) {
    return context == nullptr ? Terms{} : terms(context->term());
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
    if (auto* items = context.getRuleContext<Grammar::PlainTermContext>(0)->items()) {
      for (Grammar::PhraseContext* item : items->phrase()) term.items.push_back(phrase(item));
    }
    return term;
  }

  /// Resolves a text's escapes, and parses what stands in its braces.
  void split_text(Term& term) {
    term.kind = Term::Kind::Text;
    const size_t quote = term.text.starts_with('"') ? 1 : std::string_view("“").size();
    const std::string_view inside =
        std::string_view(term.text).substr(quote, term.text.size() - 2 * quote);
    term.pieces.emplace_back();
    for (size_t at = 0; at < inside.size(); ++at) {
      const std::string_view rest = inside.substr(at);
      if (rest.starts_with('\\')) {
        if (rest.find_first_of("nt\\\"{}", 1) != 1) term.pieces.back() += '\\';
        term.pieces.back() += escaped(inside[++at]);
      } else if (rest.starts_with("{{") || rest.starts_with("}}")) {
        term.pieces.back() += inside[++at];
      } else if (rest.starts_with('{')) {
        const size_t close = rest.find('}');
        if (close == std::string_view::npos) fail(Fault::BadInterpolation, term.span, rest);
        Span start = term.span;
        start.column += count_code_points(inside.substr(0, at)) + 2;
        add_interpolation(term, rest.substr(0, close + 1), start);
        at += close;
      } else {
        term.pieces.back() += inside[at];
      }
    }
  }

  void add_interpolation(Term& term, std::string_view braces, const Span& start) {
    constexpr int kMostDecimals = 100;
    std::string_view code = braces.substr(1, braces.size() - 2);
    std::optional<int> decimals;
    if (const size_t colon = code.find(":."); colon != std::string_view::npos) {
      const std::string_view digits = code.substr(colon + 2);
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

void parse_section(const Section& section, const std::shared_ptr<const Source>& source,
                   FileText& file, std::vector<Diagnostic>& faults) {
  const auto heading_end = static_cast<int>(source->lines[section.line - 1].size()) + 1;
  const Span heading{source, section.line, 1, section.line, heading_end};
  Parser parser(section.code, heading);
  TreeCopier copier(source);
  Tokens tokens = parser.tokens();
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

FileText parse_structure(const std::string& text, const std::string& path) {
  if (text.find('\0') != std::string::npos) {
    throw Error(diagnose(Fault::NotText, {split_into_lines("", path), 1, 1, 1, 1}));
  }
  const std::shared_ptr<const Source> source = split_into_lines(text, path);
  FileText file{{source, 1, 1, 1, 1}};
  std::vector<Diagnostic> faults;
  for (const Section& section : code_sections(*source)) {
    try {
      parse_section(section, source, file, faults);
    } catch (const Failure& failure) {
      faults.push_back(failure.diagnostic);
    }
  }
  if (faults.empty()) return file;
  faults.resize(std::min<size_t>(faults.size(), limit::kErrors));
  throw Error(std::move(faults));
}

}  // namespace logos::frontend
