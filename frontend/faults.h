// The errors that the front end can report, which the code calls faults. faults.cpp has each one's
// code and message.
#pragma once

#include <fmt/base.h>

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "ir/diagnostic.h"

namespace logos::frontend {

enum class Fault : uint8_t {
  NotText,
  StrayCharacter,
  UnclosedText,
  UnmatchedBracket,
  MissingPeriod,
  MissingColon,
  BadIndent,
  EmptyBlock,
  Malformed,
  NumberTooLarge,
  BadInterpolation,
  LeftOut,

  UnknownName,
  UnknownWord,
  UnfinishedPhrase,
  ArgumentCount,
  DefinedTwice,
  NoEntry,
  NoModule,
  Misplaced,
  NotAVariable,
  NotState,
  UnknownType,
  Ambiguous,
  ClauseOutOfPlace,
  TwoReadings,

  WrongType,
  WrongOperands,
  WrongShape,
  CannotRepeat,
  InnerSizes,
  DoesNotDivide,
  RowsOutOfRange,
  NumberOutOfRange,
  DimensionConflict,
  RunTimeRows,
  RunTimeNumber,
  NeedsRun,
  UnknownFormat,
  PartBlock,
  WeightsOnly,
  DependsOnIndex,
  IndexMayLeave,
  SegmentSpansRows,
  NoSuchAxis,
  OpenRange,
  LengthsDiffer,
  UnusedFocus,
  NoGradient,

  Overflow,
  DivisionByZero,
  NoSuchItem,
  AssertionFailed,
  Refused,
  PastLimit,
  BadDataFile,

  WrongInput,
  NotDeclared,
  MissingInput,
  MissingSetting,
  WrongSetting,
  MissingWeight,
  WrongWeight,
  UnboundWeight,
  NoCheckpoint,
  UnusedSetting,
  UnreadSetting,
};

/// Fills the fault's message and help with `arguments`.
Diagnostic diagnose_with(Fault fault, const Span& span, fmt::format_args arguments);

template <class... Arguments>
Diagnostic diagnose(Fault fault, const Span& span, const Arguments&... arguments) {
  return diagnose_with(fault, span, fmt::make_format_args(arguments...));
}

bool is_one_of(const Diagnostic& diagnostic, const std::vector<Fault>& faults);

/// The code of every fault.
std::vector<std::string_view> fault_codes();

/// Thrown to abandon one sentence. The catcher goes on to the next, so that one compilation reports
/// every independent error.
struct Failure : std::exception {
  explicit Failure(Diagnostic found, bool ends_program = false)
      : diagnostic(std::move(found)), is_final(ends_program) {}
  Diagnostic diagnostic;
  bool is_final;  ///< The trace stops here, as after a failed `Assert` or a `Refuse`.
};

template <class... Arguments>
[[noreturn]] void fail(Fault fault, const Span& span, const Arguments&... arguments) {
  throw Failure(diagnose(fault, span, arguments...));
}

/// The candidate that `word` most likely misspells, or an empty string.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

/// `diagnostic`, with "did you mean" as its help if a candidate is near.
Diagnostic suggesting(Diagnostic diagnostic, std::string_view word,
                      const std::vector<std::string>& candidates);

/// What a message calls the positions along an axis: "rows" or "columns" for a matrix, and
/// otherwise "places on axis 3".
std::string axis_noun(int rank, int axis);

std::string lowercase(std::string_view text);

/// The source text that `span` marks, in backquotes, shortened if it is long.
std::string quoted(const Span& span);

/// The token in backquotes. An invisible character is given by its code point, such as "U+200E".
std::string quoted_token(std::string_view token);

}  // namespace logos::frontend
