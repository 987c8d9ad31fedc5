// A parsed template. It holds nothing that the limits count, so any thread may render it.
#pragma once

#include <string>
#include <vector>

#include "runtime/text/jinja/value.h"

namespace logos::jinja {

struct Expression {
  /// The comments give `text` and the operands.
  enum Form : uint8_t {
    Constant,     ///< None, a bool or a number, in `constant`.
    String,       ///< The string.
    Name,         ///< The name.
    List,         ///< The items.
    Tuple,        ///< The items.
    Dict,         ///< Keys and values in turn.
    Attribute,    ///< Its name; the value.
    Item,         ///< The value and the key.
    Slice,        ///< The value, the start, the stop and the step.
    Call,         ///< The function, then the arguments.
    Filter,       ///< Its name; the value, then the arguments.
    Test,         ///< Its name; the value, then the arguments.
    Labelled,     ///< An argument's name, `*` or `**`, or a comparison's symbol; the value.
    Unary,        ///< `not`, `-` or `+`; the value.
    Binary,       ///< The symbol, `and` or `or`; the two values.
    Comparison,   ///< The first value, then each other one as Labelled.
    Conditional,  ///< The value, the condition and perhaps the alternative.
    Captured,     ///< What the body of a `set` or a `filter` tag wrote.
  };

  Form form = Constant;
  int line = 0;
  std::string text{};
  std::vector<Expression> operands{};
  Value constant{};
  int height = 1;
};

struct Statement;

struct Block {
  std::vector<Statement> statements;

  /// Variables that the block sets, and which are undefined until then even if the caller gave one.
  std::vector<std::string> hidden;
};

struct Statement {
  /// The comments give the expressions and the blocks.
  enum Form : uint8_t {
    Print,      ///< The value; for `filter` and `generation`, the block that it captures.
    If,         ///< The conditions; a block for each, and perhaps one for `else`.
    For,        ///< The target, the items and perhaps a condition; the body and perhaps `else`.
    Set,        ///< The target and the value; perhaps the block that it captures.
    With,       ///< Targets and values in turn; the body.
    Macro,      ///< Its name; the body.
    CallBlock,  ///< The call; the body of `caller`.
    Break,
    Continue,
  };

  Form form = Print;
  int line = 0;
  std::vector<Expression> expressions{};
  std::vector<Block> blocks{};

  /// Of a macro or a `caller`. Each is a Name, or Labelled with its default.
  std::vector<Expression> parameters{};
  bool uses_varargs = false;
  bool uses_kwargs = false;
  bool uses_caller = false;

  bool is_recursive = false;  ///< Of a loop.
};

Block parse(std::string_view source);

/// Fills in what depends on the names that a block uses, and refuses an unknown filter or test
/// where Jinja's compiler does.
void resolve_names(Block& root);

}  // namespace logos::jinja
