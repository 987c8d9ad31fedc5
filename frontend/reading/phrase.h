// A phrase is a pattern of words and slots, such as `<X> matmul <W>`, with a meaning. A Vocabulary
// is an indexed table of phrases.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "frontend/syntax/tree.h"
#include "frontend/tracing/value.h"

namespace logos::frontend {

class Call;
struct Function;

/// A phrase's precedence, loosest first.
enum class Level : uint8_t {
  Sentence,
  Choice,
  Or,
  And,
  Not,
  Comparison,
  Sum,
  Product,
  Sign,
  Power,
  Operand,
};

/// A place for an operand. In a pattern, a mark before the slot's name says what it takes.
struct Slot {
  enum class Takes : uint8_t {
    Operand,     ///< `<X>`: whatever binds more tightly than the phrase itself.
    Number,      ///< `<#N>`: arithmetic as well.
    Expression,  ///< `<*E>`: anything.
    Type,        ///< `<:T>`
    Word,        ///< `<'W>`: any one word, as a Text in lower case.
    Binder,   ///< `<$i>`: a name, as a Text, that the phrase gives a meaning in its deferred slots.
    Flag,     ///< `<+F>`: no words. It is true where the sentence passes this way.
    Ordinal,  ///< `<.N>`: `second` or `2nd`, as an Int. `last` is -1.
    Condition,   ///< `<=C>`: anything but a choice.
    Comparison,  ///< `<&C>`: a comparison, or several that `and` and `or` join.
    Test,        ///< `<~T>`: what can be said of the subject, such as `greater than 0`.
    Step,        ///< `<;S>`: a phrase that leaves its operand out, and so applies to the subject.

    // These are lists. Each is read as a ListLiteral, whose items the phrase evaluates.
    Shape,    ///< `<%SHAPE>`: numbers joined by `by`.
    Place,    ///< `<,PLACE>`: numbers joined by commas or `and`, as the next two are.
    Axes,     ///< `<^AXES>`: each an axis's name as a Text, or its number. The last is -1.
    Indices,  ///< `<@INDICES>`: `i` or `i from A to B`, each as three items. They are binders.
  };

  std::string name;
  Takes takes = Takes::Operand;
  bool is_deferred = false;  ///< `<X?>`: evaluated only if the phrase asks.
  bool is_changed = false;   ///< `<X!>`: names what the phrase changes.

  bool is_list() const { return takes >= Takes::Shape; }
};

/// One step of a pattern. A pattern runs from each element to the next, unless one says otherwise.
struct Element {
  enum class Kind : uint8_t {
    Word,
    Slot,
    Clause,  ///< What follows is optional, and `target` is past it.
    Fork,    ///< What follows is one alternative, and `target` is the next.
    Jump,
    Again,  ///< It ends a row of clauses, which a free reading takes again from `target`.
  };

  Kind kind = Kind::Word;
  std::vector<std::string> spellings{};  ///< A word's spellings, as in `head|heads`.
  std::string shown{};                   ///< The first of those as it is written, or a slot's name.
  int slot = 0;
  Slot::Takes takes = Slot::Takes::Operand;
  int clause = 0;  ///< How many clauses come before this one.
  size_t target = 0;

  bool spells(std::string_view word) const {
    return std::ranges::find(spellings, word) != spellings.end();
  }
};

/// The few phrases that must be recognised before they are evaluated.
enum class Role : uint8_t {
  None,
  Item,
  Lookup,
  Slice,
  Division,
  Attention,
  Declaration,
  InputDeclaration,
  StateDeclaration,
  Gradient
};

using Meaning = std::function<Value(Call&)>;

/// A phrase such as `each row of X` or `X where C` leaves X unchanged, and only points the phrase
/// around it at some axes or items. See tracing/focus.cpp.
enum class Points : uint8_t { Nothing, Axes, KeptAxes, Selection };

struct Phrase {
  std::string form;  ///< As messages show it: "relu of X".
  Level level = Level::Operand;
  Role role = Role::None;
  std::vector<Element> elements{};
  std::vector<Slot> slots{};
  Meaning meaning{};
  const Function* function = nullptr;  ///< In place of a meaning, for a program's own phrase.
  /// Its position in its vocabulary. If two phrases both match, the earlier one wins.
  size_t rank = 0;

  // An aside is a phrase that points and leaves its subject implied, such as `along axis 2` or
  // `where Mask is 1`. It may stand anywhere among the words of a phrase that has a slot for it.
  Points points = Points::Nothing;
  int axes_slot = kNone;
  int selection_slot = kNone;
  int implied_slot = kNone;   ///< It takes the subject of the phrase around this one.
  bool is_adjective = false;  ///< This aside stands only before a noun, as in `row sums`.

  // A built-in phrase's documentation, for `logosc phrases`. A prelude function has it in its
  // comments.
  std::string_view subject{};
  std::string_view summary{};
  std::string example{};

  /// Documents the phrase. The example `use` is an expression, or sentences with their periods. It
  /// may end in ` => ` and the same value in PyTorch, which for a sentence is what X then holds.
  /// docs/phrases.md declares the tensors that it may use.
  Phrase& about(std::string_view what, std::string use) {
    summary = what;
    return also(std::move(use));
  }

  /// Documents the phrase as another spelling of the one that was added just before it.
  Phrase& also(std::string use) {
    example = std::move(use);
    return *this;
  }

  /// For a phrase that is called with parentheses, and so has no elements: `max` for `max(A, B)`.
  std::string call_name() const { return form.substr(0, form.find('(')); }
  /// Every spelling of every word in the pattern, in lower case.
  std::set<std::string> words() const;

  bool is_aside() const { return points != Points::Nothing && implied_slot != kNone; }
  bool is_infix() const {
    return !elements.empty() && elements[0].kind == Element::Kind::Slot &&
           elements[0].takes <= Slot::Takes::Number;
  }
};

/// Adds a pattern's elements and slots to `phrase`. A pattern holds words, `a|an` spellings,
/// `<slots>`, `[optional clauses]` and `{one | of these}`; a clause may hold alternatives too.
/// "name(<A>, <B>)" is called with parentheses. False if its brackets do not match.
bool parse_pattern(std::string_view pattern, Phrase& phrase);

/// The words that can start the phrase, or follow its first operand.
std::vector<std::string> first_words_of(const Phrase& phrase);

class Vocabulary {
 public:
  /// Without an index, only a free reading can find the phrases. That keeps the prelude quick to
  /// load.
  explicit Vocabulary(bool is_indexed = true) : is_indexed_(is_indexed) {}

  Phrase& add(Phrase phrase);
  Phrase& add(std::string_view pattern, Level level, Meaning meaning);
  Phrase& add(std::string_view pattern, Meaning meaning) {
    return add(pattern, Level::Operand, std::move(meaning));
  }

  /// The heading under which `logosc phrases` lists those that are added next.
  void start_subject(std::string_view subject) { subject_ = subject; }

  /// The phrases whose first word is `keyword`, with or without an operand before it.
  const std::vector<const Phrase*>& phrases_at(const std::string& keyword) const;

  /// The phrases whose words, up to their next slot, match the start of `terms`.
  std::vector<const Phrase*> phrases_opening(std::span<const Term> terms) const;

  /// The phrases that have the same words as this one, as far as its next slot.
  const std::vector<const Phrase*>& phrases_opening_like(const Phrase& phrase) const;

  /// Whether some phrase declares a name that stands between these two keywords.
  bool has_binder_between(const std::string& before, const std::string& after) const;

  const Phrase* function_named(const std::string& name) const;

  const std::deque<Phrase>& phrases() const { return phrases_; }

 private:
  void index_words(const Phrase& phrase);

  bool is_indexed_;
  std::string_view subject_;
  std::deque<Phrase> phrases_;
  std::unordered_map<std::string, std::vector<const Phrase*>> by_keyword_;
  std::unordered_map<std::string, const Phrase*> by_name_;

  /// By the words before a phrase's next slot. Every prefix is a key too, so that a search knows
  /// when to stop.
  std::unordered_map<std::string, std::vector<const Phrase*>> by_opening_;

  /// The words before and after each binder. The second is empty where anything may follow.
  std::set<std::pair<std::string, std::string>> around_binders_;
};

const Vocabulary& built_in_vocabulary();

/// The primitives that the prelude is written with. A program can use those that are phrases, in a
/// free reading, but not those that are called with parentheses.
const Vocabulary& primitive_vocabulary();

}  // namespace logos::frontend
