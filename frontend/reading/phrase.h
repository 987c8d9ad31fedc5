// Phrases: the templates that runs of words are matched against, built in or a program's own.
#pragma once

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

/// How tightly a phrase holds its operands, loosest first.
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

struct Slot {
  enum class Takes : uint8_t {
    Operand,     ///< `<X>`: whatever binds more tightly than the phrase itself.
    Number,      ///< `<#N>`: arithmetic as well.
    Expression,  ///< `<*E>`: anything.
    Type,        ///< `<:T>`
    Word,        ///< `<'W>`: any one word, as a Text in lower case.
    Binder,  ///< `<$i>`: a name, as a Text, that the phrase gives a meaning in its deferred slots.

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

struct Element {
  enum class Kind : uint8_t { Word, Slot, Clause };

  Kind kind = Kind::Word;
  std::vector<std::string> spellings{};  ///< Of a word: `head|heads`.
  int slot = 0;
  int clause = 0;  ///< Of an optional `[clause]`: how many come before it.
  size_t end = 0;  ///< One past the last element of an optional `[clause]`.
};

/// The few phrases that must be recognised before they are evaluated.
enum class Role : uint8_t {
  None,
  Item,
  Lookup,
  Division,
  Attention,
  Declaration,
  InputDeclaration,
  StateDeclaration
};

using Meaning = std::function<Value(Call&)>;

struct Phrase {
  std::string form;  ///< As messages show it: "relu of X".
  Level level = Level::Operand;
  Role role = Role::None;
  std::vector<Element> elements{};
  std::vector<Slot> slots{};
  Meaning meaning{};
  const Function* function = nullptr;  ///< In place of a meaning, for a program's own phrase.
  size_t rank = 0;  ///< Of two in one vocabulary that both fit, the lower is meant.

  bool is_infix() const { return !elements.empty() && elements[0].kind == Element::Kind::Slot; }
};

class Vocabulary {
 public:
  /// `pattern` holds words, `a|an` spellings, `<slots>` and `[optional clauses]`. It starts with a
  /// word, or with a slot and then a word. "name(<A>, <B>)" is called with parentheses.
  Phrase& add(std::string_view pattern, Level level, Meaning meaning);
  Phrase& add(std::string_view pattern, Meaning meaning) {
    return add(pattern, Level::Operand, std::move(meaning));
  }

  /// The phrases whose first word is `keyword`, with or without an operand before it.
  const std::vector<const Phrase*>& phrases_at(const std::string& keyword) const;

  /// Those of them whose other words, as far as their next slot, start `terms` too.
  std::vector<const Phrase*> phrases_opening(std::span<const Term> terms) const;

  /// The phrases that have the same words as this one, as far as its next slot.
  const std::vector<const Phrase*>& phrases_opening_like(const Phrase& phrase) const;

  /// Whether some phrase declares a name that stands between these two keywords.
  bool has_binder_between(const std::string& before, const std::string& after) const;

  const Phrase* function_named(const std::string& name) const;

  const std::deque<Phrase>& phrases() const { return phrases_; }

 private:
  void index_words(const Phrase& phrase);

  std::deque<Phrase> phrases_;
  std::unordered_map<std::string, std::vector<const Phrase*>> by_keyword_;
  std::unordered_map<std::string, const Phrase*> by_name_;

  /// Each start of an opening is a key too, so that a search knows when to stop.
  std::unordered_map<std::string, std::vector<const Phrase*>> by_opening_;

  /// The second word is empty where anything may follow.
  std::set<std::pair<std::string, std::string>> around_binders_;
};

const Vocabulary& built_in_vocabulary();

}  // namespace logos::frontend
