#include "frontend/faults.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ir/unicode.h"

namespace logos::frontend {
namespace {

struct Wording {
  Fault fault;
  std::string_view code;
  std::string_view headline;
  std::string_view help{};
};

using enum Fault;

// A code keeps its meaning for good. E05xx belongs to the runtime, and E06xx to fusion and targets.
constexpr auto kWordings = std::to_array<Wording>({
    {NotText, "E0101", "this file is not UTF-8 text: {0}", "save it as plain text in UTF-8"},
    {StrayCharacter, "E0102", "{0} means nothing here"},
    {UnclosedText, "E0103", "this text has no closing quotation mark",
     "a text ends on the line where it starts"},
    {UnmatchedBracket, "E0104", "this `{0}` has no matching `{1}`"},
    {MissingPeriod, "E0105", "expected a period at the end of this sentence",
     "add the period; or, if the sentence goes on, indent its next line"},
    {MissingColon, "E0106", "expected a colon at the end of this line",
     "a colon and an indent open the block that `{0}` governs"},
    {BadIndent, "E0107", "this line is indented by {0}, but its block by {1}",
     "only a line that ends in a colon opens a block; a tab counts 4"},
    {EmptyBlock, "E0108", "expected an indented sentence after this colon"},
    {Malformed, "E0109", "expected {0}, found {1}"},
    {NumberTooLarge, "E0110", "{0} does not fit in {1}",
     "Int and Real have 64 bits; big integers are not part of this language"},
    {BadInterpolation, "E0111", "expected `{{value}}` or `{{value:.3}}` in this text, found `{0}`",
     "write `{{{{` for a brace"},
    {LeftOut, "E0112", "{0} are not part of this language",
     "logosc compiles the tensor programs of LOGOS; docs/phrases.md lists every phrase"},

    {UnknownName, "E0201", "nothing here is named `{0}`"},
    {UnknownWord, "E0202", "`{0}` is neither a name nor a word of any phrase"},
    {UnfinishedPhrase, "E0203", "expected {0}, found {1}"},
    {ArgumentCount, "E0204", "`{0}` takes {1}, but is given {2}"},
    {DefinedTwice, "E0205", "`{0}` is defined twice"},
    {NoEntry, "E0206", "{0} has no `{1}` to run",
     "code stands under `## Main`, or under `## To name:` for an entry that takes nothing"},
    {NoModule, "E0207", "there is no module \"{0}\"",
     "a module is a .lg file beside this one or in the standard library"},
    {Misplaced, "E0208", "{0} can only stand {1}"},
    {NotAVariable, "E0209", "this is changed, so it must be a name", "name it first, with `Let`"},
    {NotState, "E0210", "this changes the argument `{0}`, which is not marked as state",
     "write `(state {0}: ...)` in the heading, or change a copy made with `Let`"},
    {UnknownType, "E0211", "expected a type, found `{0}`",
     "the types are Int, Real, Bool, Text, `Seq of T` and `a R by C tensor of Real`"},
    {Ambiguous, "E0212", "this could apply to the whole phrase or only to its last number",
     "put parentheses around the one that you mean"},
    {ClauseOutOfPlace, "E0213", "this attention cannot take the clause `{0}` here",
     "the order is `within`, `scaled by`, `capped at`, `with`, and `full attention` takes only "
     "`scaled by`; to "
     "change the result, put the attention in parentheses"},
    {TwoReadings, "E0214", "this can be read in more than one way: {0}", "say which you mean"},

    {WrongType, "E0301", "{0} must be {1}, but it is {2}"},
    {WrongOperands, "E0302", "`{0}` does not apply to {1} and {2}"},
    {WrongShape, "E0303", "{0} must be {1}, but it is {2}"},
    {CannotRepeat, "E0304", "the shapes {0} and {1} do not match",
     "counting from the last, their axes must be equal in length, unless one of the two is 1, "
     "which is broadcast"},
    {InnerSizes, "E0305", "the inner sizes differ: {0} has {1} columns, but {2} has {3} {4}"},
    {DoesNotDivide, "E0306", "{0} cannot be shared equally among {1}"},
    {RowsOutOfRange, "E0307", "{0} outside {1}, whose rows are 1 to {2}"},
    {NumberOutOfRange, "E0308", "{0} must be {1}, but it is {2}"},
    {DimensionConflict, "E0309", "{0} must have {1} {2}, but it has {3}"},
    {RunTimeRows, "E0310", "this phrase needs fixed sizes, but {0} is {1}"},
    {RunTimeNumber, "E0311", "this needs a fixed number, but `{0}` is only given at run time",
     "a run-time number may be a position or the length of an axis, and may have an Int added to "
     "it"},
    {NeedsRun, "E0312", "this depends on a computed value, so the program is not one graph",
     "`logosc run` can run it, one graph after another"},
    {UnknownFormat, "E0313", "`{0}` is not a format that values can be rounded to",
     "the formats are f16, bf16, int8 (or q8_0) and bool, and for weights q4_0 and q5_0"},
    {PartBlock, "E0314", "{0} needs whole blocks of {1} columns, but this tensor has {2}",
     "f16 and bf16 suit any width"},
    {WeightsOnly, "E0315", "only a weight that is known at loading and never changes can be {0}",
     "kernels write f16, bf16 and int8"},
    {DependsOnIndex, "E0316", "a formula's numbers differ from item to item, so one cannot {0}",
     "a formula has arithmetic, comparisons, `A where C otherwise B`, sums, maxima, and items such "
     "as `X[i, j]`"},
    {IndexMayLeave, "E0317", "{0} may be {1}, but {2} has {3} 1 to {4}",
     "keep it inside with `clamped between`, or read from `({5} padded with 0)`"},

    {SegmentSpansRows, "E0318", "this norm would mix the rows of {0}, which is {1}",
     "say whether it is `per row` or `as a whole`"},
    {NoSuchAxis, "E0319", "{0} has no axis {1}: it is {2}",
     "an axis is called by the name that declared it, or by its number from 1, as in `axis 2`"},
    {OpenRange, "E0320", "nothing says how far the index `{0}` runs{1}", "write `{0} from A to B`"},
    {LengthsDiffer, "E0321", "`{0}` runs along an axis of {1} in {2}, but one of {3} in {4}",
     "make the two agree, or write `{0} from A to B`"},
    {UnusedFocus, "E0322", "{0} picks out {1}, but {2}",
     "only a phrase such as a sum, a mean or a sort can take that"},
    {NoGradient, "E0323", "no gradient passes through this: {0}",
     "write `X held fixed` for a value whose part in the gradient should be left out"},

    {Overflow, "E0401", "overflow: the result does not fit in an Int's 64 bits"},
    {DivisionByZero, "E0402", "division by zero"},
    {NoSuchItem, "E0403", "there is no item {0} among the {1} of {2}",
     "items count from 1, or from -1 at the end"},
    {AssertionFailed, "E0404", "this assertion does not hold"},
    {Refused, "E0405", "{0}"},
    {PastLimit, "E0406", "this is past the limit of {0} {1}"},
    {BadDataFile, "E0407", "\"{0}\" must hold {1}, but {2}"},

    {WrongInput, "E0701", "the input `{0}` must be {1}, but what was given is {2}"},
    {NotDeclared, "E0702", "{0} has no {1} named `{2}`"},
    {MissingInput, "E0709", "nothing gives the input `{0}` a value", "{1}"},
    {MissingSetting, "E0703", "the setting \"{0}\" is not given, and has no default",
     "give it with `--set {0}=VALUE`, or add `or DEFAULT`"},
    {WrongSetting, "E0704", "\"{0}\" must be {1}, but it is set to {2}"},
    {MissingWeight, "E0705", "the checkpoint has no weight \"{0}\""},
    {WrongWeight, "E0706", "the weight \"{0}\" must be {1}, but it is {2}"},
    {UnboundWeight, "E0707", "the program never uses {0}",
     "use each weight, or skip it with `Ignore the weights ending in \"...\".`"},
    {NoCheckpoint, "E0708", "the weight \"{0}\" needs a checkpoint, and none was given",
     "name a model, and give this file with `--program`"},
    {UnusedSetting, "E0710", "{0} never reads the setting \"{1}\""},
    {UnreadSetting, "E0711", "the program never reads the checkpoint's {0}",
     "a setting may change the arithmetic. If this does not, add `Ignore the settings [{1}].` to "
     "the program, or drop it for one run with `--set {2}=null`"},
});

const Wording& wording_of(Fault fault) {
  return *std::ranges::find(kWordings, fault, &Wording::fault);
}

/// Insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::vector<size_t>> cost(from.size() + 1, std::vector<size_t>(to.size() + 1));
  for (size_t i = 0; i <= from.size(); ++i) {
    for (size_t j = 0; j <= to.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      const size_t replace = cost[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, replace});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

}  // namespace

Diagnostic diagnose_with(Fault fault, const Span& span, fmt::format_args arguments) {
  const Wording& wording = wording_of(fault);
  return {.code = std::string(wording.code),
          .span = span,
          .headline = fmt::vformat(wording.headline, arguments),
          .help = fmt::vformat(wording.help, arguments)};
}

bool is_one_of(const Diagnostic& diagnostic, const std::vector<Fault>& faults) {
  return std::ranges::any_of(
      faults, [&](Fault fault) { return wording_of(fault).code == diagnostic.code; });
}

std::string axis_noun(int rank, int axis) {
  if (rank != 2) return fmt::format("places on axis {}", axis + 1);
  return axis == 0 ? "rows" : "columns";
}

std::vector<std::string_view> fault_codes() {
  std::vector<std::string_view> codes(kWordings.size());
  std::ranges::transform(kWordings, codes.begin(), &Wording::code);
  return codes;
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  constexpr size_t kLongestWord = 200;
  constexpr size_t kMostEdits = 3;
  if (word.size() > kLongestWord) return "";
  const std::string wanted = lowercase(word);
  size_t best_distance = std::min((word.size() + 1) / 3, kMostEdits) + 1;
  std::string best;
  for (const std::string& candidate : candidates) {
    if (candidate.size() > word.size() + kMostEdits) continue;
    const size_t distance = edit_distance(wanted, lowercase(candidate));
    if (distance < best_distance && candidate != word) {
      best_distance = distance;
      best = candidate;
    }
  }
  return best;
}

Diagnostic suggesting(Diagnostic diagnostic, std::string_view word,
                      const std::vector<std::string>& candidates) {
  const std::string near = nearest(word, candidates);
  if (!near.empty()) diagnostic.help = fmt::format("did you mean `{}`?", near);
  return diagnostic;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  // Not std::tolower: a host program may have set a locale in which `I` has another lower case.
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string quoted(const Span& span) {
  constexpr int kLongest = 48;
  const bool is_cut = span.end_line != span.line || span.end_column - span.column > kLongest;
  const std::string_view text = unicode::slice(span.source->lines[span.line - 1], span.column - 1,
                                               is_cut ? kLongest : span.end_column - span.column);
  return fmt::format("`{}{}`", text, is_cut ? "..." : "");
}

std::string quoted_token(std::string_view token) {
  constexpr char32_t kSoftHyphen = 0xAD;
  const char32_t first = token.empty() ? U' ' : unicode::first_character(token).code_point;
  if (unicode::width(first) > 0 && first != kSoftHyphen) return fmt::format("`{}`", token);
  return fmt::format("the unseen character U+{:04X}", static_cast<uint32_t>(first));
}

}  // namespace logos::frontend
