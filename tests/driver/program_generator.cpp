// A program grows backwards from its results: asked for a tensor of some type, the generator names
// one that exists, declares one, or picks a phrase that gives that type and asks for its operands.
// A program's sizes come from a short list, so that its types recur and its values are shared.
#include "tests/driver/program_generator.h"

#include <fmt/format.h>

#include <array>
#include <optional>
#include <random>
#include <set>

#include "ir/graph.h"

namespace logos {
namespace {

using Text = std::string;

constexpr ScalarId kRunTimeRows = 0;
constexpr int64_t kLastPosition = 6;
constexpr int64_t kMostComputedItems = 20000;

TensorType reals(TensorType type, int64_t cols) {
  return {Kind::Real, type.rows(), cols, type.shape[0].scalar};
}
TensorType fixed(int64_t rows, int64_t cols, Kind kind = Kind::Real) { return {kind, rows, cols}; }
TensorType widened(TensorType type, int64_t cols) {
  type.shape[1].size = cols;
  return type;
}

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  RandomProgram run() && {
    const int64_t most_rows = one_of({2, 5, 11, 53});
    say(fmt::format("Let n be a size up to {}.", most_rows));
    say(fmt::format("Let p be an input from 1 to {}.", kLastPosition));
    for (TensorType& block : blocks_) {
      block = chance(25) ? TensorType{Kind::Real, most_rows, 1, kRunTimeRows}
                         : fixed(one_of({1, 1, 1, 1, 2, 3, 7, 9, 17, 50}), 1);
    }
    for (int64_t& width : widths_) {
      width = chance(4)
                  ? one_of({300, 2100, 4200})
                  : one_of({1, 2, 3, 5, 6, 8, 12, 16, 17, 20, 24, 32, 33, 48, 64, 70, 96, 130});
    }
    for (int64_t left = between(1, 4); left > 0; --left) add_result();
    return std::move(program_);
  }

 private:
  /// The words that compute a tensor of the type, or nothing if this phrase cannot give one.
  using Phrase = std::optional<Text>;

  // The standard's distributions differ between libraries, and a seed must not.
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }
  bool chance(int percent) { return between(1, 100) <= percent; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  int64_t divisor_of(int64_t number, int64_t most = 12) {
    const int64_t drawn = between(1, std::min(number, most));
    return number % drawn == 0 ? drawn : divisor_of(number, most);
  }
  int64_t width() { return widths_.at(between(0, std::ssize(widths_) - 1)); }
  Text perhaps(int percent, const Text& words) { return chance(percent) ? words : ""; }

  /// Operands are drawn in the order written, which a function's arguments would not be.
  static Text words(std::initializer_list<Text> parts) {
    Text text;
    for (const Text& part : parts) text += (text.empty() || part.empty() ? "" : " ") + part;
    return text;
  }
  static Text number(int64_t value) { return std::to_string(value); }

  void say(const Text& text, const Text& stand_in = "") { program_.push_back({text, stand_in}); }

  static Text spell(const TensorType& type, const char* tensor) {
    return fmt::format("{} by {} {} of {}", type.has_fixed_rows() ? number(type.rows()) : "n",
                       type.cols(), tensor, type.kind == Kind::Int ? "Int" : "Real");
  }

  /// Names a tensor that nothing else will use.
  Text define(const TensorType& type, const Text& phrase) {
    const Text name = fmt::format("X{}", program_.size());
    say(fmt::format("Let {} be {}.", name, phrase),
        fmt::format("Let {} be a {}.", name, spell(type, "input tensor")));
    if (phrase.ends_with("f16") || phrase.ends_with("int8") || narrow_.contains(phrase)) {
      narrow_.insert(name);
    }
    return name;
  }
  Text input(const TensorType& type) { return define(type, "a " + spell(type, "input tensor")); }
  Text constant(const TensorType& type, const Text& range) {
    return define(type, fmt::format("a random {} from {} with seed {}", spell(type, "tensor"),
                                    range, program_.size()));
  }
  Text shared(const TensorType& type, const Text& name) {
    tensors_.emplace_back(name, type);
    return name;
  }

  Text format_for(const TensorType& type) {
    return type.cols() % 32 == 0 && chance(50) ? "int8" : one_of({"f16", "bf16"});
  }
  Text declared_as(const TensorType& type, const char* tensor) {
    const bool is_narrow = type.kind == Kind::Real && uses_formats_ && chance(30);
    return shared(type, define(type, words({"a", spell(type, tensor),
                                            is_narrow ? "stored as " + format_for(type) : ""})));
  }

  Text declared(const TensorType& type) {
    if (!type.has_fixed_rows() || chance(65)) return declared_as(type, "input tensor");
    if (type.kind == Kind::Int) return shared(type, constant(type, "-5 to 5"));
    const Text name = constant(type, "-0.7 to 0.7");
    return shared(type, uses_formats_ && chance(50)
                            ? define(type, name + " rounded to " + format_for(type))
                            : name);
  }

  std::optional<Text> existing(const TensorType& type) {
    std::optional<Text> found;
    for (const auto& [name, other] : tensors_) {
      if (other == type && (!found || chance(50))) found = name;
    }
    return found;
  }

  Text tensor(const TensorType& type, int percent_computed = 70) {
    if (const auto name = existing(type); name && chance(40)) return *name;
    const bool may_compute = phrases_left_ > 0 && type.rows() * type.cols() <= kMostComputedItems;
    return may_compute && chance(percent_computed) ? computed(type) : declared(type);
  }
  Text weight(const TensorType& type) { return tensor(type, 12); }
  Text numeric(TensorType type) {
    if (chance(5)) type.kind = Kind::Int;
    return tensor(type);
  }

  /// Something to write into: a state, or any tensor, which another name may go on seeing as it
  /// was.
  Text table(const TensorType& type) {
    const bool is_state = type.has_fixed_rows() && chance(35);
    const Text name = is_state ? declared_as(type, "state tensor") : tensor(type, 15);
    if (chance(20)) shared(type, define(type, name));
    return name;
  }

  Text recurrent_state(const TensorType& type) {
    const Text name = table(type);
    return narrow_.contains(name) ? input(type) : name;
  }

  Text position(int64_t table_rows, int64_t count) {
    const int64_t last = table_rows - count + 1;
    if (last < kLastPosition || chance(40)) return number(chance(40) ? last : between(1, last));
    return fmt::format("(p + {})", between(0, last - kLastPosition));
  }
  int64_t table_rows_for(const TensorType& block) {
    return block.rows() + (chance(6) ? 600 : one_of({0, 1, 6, 6, 70}));
  }

  Text computed(const TensorType& type) {
    using Maker = Phrase (Generator::*)(const TensorType&);
    using G = Generator;
    --phrases_left_;
    while (true) {
      const Maker keeps_kind = one_of<Maker>(
          {&G::arithmetic, &G::arithmetic, &G::arithmetic, &G::product, &G::product, &G::product,
           &G::columns, &G::rows, &G::rearranged, &G::joined, &G::written, &G::integer_function});
      const Maker gives_real = one_of<Maker>(
          {&G::function, &G::function, &G::function, &G::gated, &G::norm, &G::norm, &G::reduction,
           &G::rotation, &G::attention, &G::attention, &G::convolution, &G::delta, &G::experts});
      const Maker maker = type.kind == Kind::Int || chance(48) ? keeps_kind : gives_real;
      if (const Phrase phrase = (this->*maker)(type)) return shared(type, define(type, *phrase));
    }
  }

  void add_result() {
    phrases_left_ = between(1, 6);
    TensorType type = widened(blocks_.at(between(0, 1)), width());
    if (chance(10)) type.kind = Kind::Int;
    if (!tensors_.empty() && chance(50)) type = any_tensor().second;
    const Text name =
        type.rows() * type.cols() <= kMostComputedItems ? computed(type) : declared(type);
    if (chance(10)) say(fmt::format("Let choice{} be argmax of {}.", program_.size(), name));
    if (chance(30)) say(fmt::format("Show {}.", any_tensor().first));
  }
  std::pair<Text, TensorType> any_tensor() {
    return tensors_.at(between(0, std::ssize(tensors_) - 1));
  }

  Text repeating(TensorType type) {
    if (chance(20)) {
      type = fixed(1, type.cols(), type.kind);
    } else if (chance(15)) {
      type.shape[1].size = 1;
    }
    return numeric(type);
  }

  Phrase arithmetic(const TensorType& type) {
    const Text x = tensor(type);
    if (chance(75))
      return words({x, one_of({"plus", "plus", "hadamard", "minus"}), repeating(type)});
    if (chance(50)) {
      return words({"the", one_of({"larger", "smaller"}), "of", x, "and", repeating(type)});
    }
    return words({x, "where", tensor(type), one_of({"<", "<=", ">"}), repeating(type), "otherwise",
                  chance(50) ? tensor(type) : "2"});
  }

  Phrase integer_function(const TensorType& type) {
    if (type.kind != Kind::Int) return std::nullopt;
    const Text x = tensor(type);
    if (chance(50)) return words({x, "times 3 shifted right by 2 clamped between -6 and 7"});
    return words({one_of({"relu of", "abs of", "0 -", "1 ==", "2 !="}), x});
  }

  /// Each stays within float32's range, whatever it is given.
  Phrase function(const TensorType& type) {
    const Text x = tensor(type);
    if (uses_formats_ && chance(30)) return words({x, "rounded to", format_for(type)});
    if (type.cols() % 4 == 0 && chance(8)) {
      return words(
          {"the hadamard transform of", x, "in runs of", type.cols() % 32 == 0 ? "32" : "4"});
    }
    if (chance(25)) return words({x, "scaled by", one_of({"0.5", "-1.25"})});
    if (chance(60)) return words({activation(), x});
    return fmt::format(
        fmt::runtime(one_of({"{0} capped at 1.5", "exp of ({0} capped at 3)", "sqrt of abs of {0}",
                             "ln of (abs of {0} + 0.5)", "sin of {0}", "cos of {0}", "{0} ** 2",
                             "(abs of {0} + 0.5) ** 0.75", "{0} / (abs of {0} + 1)",
                             "{0} clamped between -0.5 and 0.75", "{0} hadamard {0}"})),
        x);
  }
  Text activation() {
    return one_of({"relu", "silu", "silu", "sigmoid", "gelu", "tanh", "erf", "softplus"}) +
           Text(" of");
  }

  Phrase gated(const TensorType& type) {
    if (chance(50)) return words({"swiglu of", tensor(type), "and", tensor(type)});
    const TensorType inner = reals(type, width());
    const Text x = tensor(inner);
    const TensorType weights = fixed(inner.cols(), type.cols());
    if (inner.cols() * type.cols() > 10 * kMostComputedItems) return std::nullopt;
    return words({activation(), "(", x, "matmul", weight(weights), ") hadamard (", x, "matmul",
                  weight(weights), ")"});
  }

  Phrase norm(const TensorType& type) {
    const Text x = numeric(type);
    const TensorType row = fixed(1, type.cols());
    if (chance(15)) return "softmax of " + x;
    if (chance(15)) {
      return words({"layernorm of", x, "with weight", weight(row), "and bias", weight(row)});
    }
    if (type.has_fixed_rows() && chance(8)) return "rmsnorm of " + x;
    const int64_t heads = chance(50) ? 1 : divisor_of(type.cols());
    const Text clauses =
        words({fmt::format("across {} heads per row", heads), perhaps(20, "with epsilon 0.01")});
    if (chance(30)) return words({"l2norm of", x, clauses});
    return words({"rmsnorm of", x, chance(20) ? "plus " + tensor(type) : "", "with weight",
                  weight(fixed(1, type.cols() / heads)), clauses});
  }

  Phrase reduction(const TensorType& type) {
    const Text phrase = words({"the row", one_of({"sums", "means", "maxima"}), "of"});
    if (type.cols() == 1) return words({phrase, numeric(reals(type, width()))});
    const Text x = tensor(type);
    return words({x, one_of({"minus", "hadamard"}), "(", phrase,
                  chance(60) ? x : tensor(reals(type, width())), ")"});
  }

  Phrase product(const TensorType& type) {
    const int64_t heads = chance(80) ? 1 : divisor_of(type.cols());
    const int64_t depth = heads == 1 ? width() : one_of({1, 3, 8, 19});
    if (depth * type.cols() > 10 * kMostComputedItems) return std::nullopt;
    const Text x = tensor(widened(type, heads * depth));
    const Text across = heads == 1 ? "" : fmt::format("across {} heads", heads);
    const Kind kind = chance(5) ? Kind::Int : type.kind;
    if (chance(35))
      return words({x, "projected by", weight(fixed(type.cols(), depth, kind)), across});
    return words({x, "matmul", weight(fixed(heads * depth, type.cols() / heads, kind)), across});
  }

  Phrase columns(const TensorType& type) {
    const int64_t units = divisor_of(type.cols());
    const int64_t keep = type.cols() / units;
    const int64_t spare = one_of<int64_t>({0, 1, 3, keep});
    return words({fmt::format("the {} after the first {} of every {} of", keep, between(0, spare),
                              keep + spare),
                  tensor(widened(type, units * (keep + spare)))});
  }

  Phrase rows(const TensorType& type) {
    if (type.is_one_row() && chance(30)) {
      const TensorType block = blocks_.at(between(0, 1));
      return "the last row of " +
             tensor({type.kind, block.rows(), type.cols(), block.shape[0].scalar});
    }
    const int64_t count = table_rows_for(type);
    if (chance(50)) {
      return words({"the", type.has_fixed_rows() ? number(type.rows()) : "n", "rows from",
                    position(count, type.rows()), "of",
                    tensor(fixed(count, type.cols(), type.kind))});
    }
    if (type.has_fixed_rows() && chance(30)) {
      return words({"rows", input(fixed(1, type.rows(), Kind::Int)), "of",
                    tensor(fixed(count, type.cols(), type.kind), 30)});
    }
    const int64_t picks = chance(60) ? 1 : divisor_of(type.cols());
    return words({"rows", input({Kind::Int, type.rows(), picks, type.shape[0].scalar}), "of",
                  tensor(fixed(count, type.cols() / picks, type.kind), 30), "side by side"});
  }

  Phrase rearranged(const TensorType& type) {
    if (!type.has_fixed_rows()) return std::nullopt;
    if (chance(50)) return "transpose of " + tensor(fixed(type.cols(), type.rows(), type.kind));
    const int64_t items = type.rows() * type.cols();
    const int64_t count = divisor_of(items, 24);
    return words({tensor(fixed(count, items / count, type.kind)),
                  fmt::format("reshaped to {} by {}", type.rows(), type.cols())});
  }

  Phrase joined(const TensorType& type) {
    const int64_t heads = divisor_of(type.cols());
    if (heads == type.cols()) return std::nullopt;
    const int64_t left = heads * between(1, type.cols() / heads - 1);
    return words({tensor(widened(type, left)), "joined with",
                  numeric(widened(type, type.cols() - left)), "across", number(heads), "heads"});
  }

  /// The table that it names has just been written.
  Phrase written(const TensorType& type) {
    if (!type.has_fixed_rows()) return std::nullopt;
    TensorType block = blocks_.at(between(0, 1));
    if (block.rows() > type.rows()) block = fixed(between(1, type.rows()), 1);
    const Text name = table(type);
    say(words({"Set rows from", position(type.rows(), block.rows()), "of", name, "to",
               numeric({type.kind, block.rows(), type.cols(), block.shape[0].scalar}) + "."}));
    return name;
  }

  Phrase rotation(const TensorType& type) {
    const int64_t heads = divisor_of(type.cols());
    const int64_t head = type.cols() / heads;
    if (head < 2) return std::nullopt;
    const int64_t half = chance(70) ? head / 2 : between(1, head / 2);
    const bool has_position = chance(65);
    const TensorType angles = has_position ? fixed(table_rows_for(type), half)
                              : chance(50) ? fixed(1, half)
                                           : reals(type, half);
    return words({"rope of", numeric(type), "with cos", weight(angles), "and sin", weight(angles),
                  has_position ? "from position " + position(angles.rows(), type.rows()) : "",
                  "across", number(heads), "heads"});
  }

  Text cache(const TensorType& type) { return chance(35) ? *written(type) : tensor(type, 35); }

  Phrase attention(const TensorType& type) {
    const int64_t heads = divisor_of(type.cols());
    if (type.cols() / heads > 130) return std::nullopt;
    const int64_t value_width = type.cols() / heads;
    const int64_t key_width = chance(60) ? value_width : value_width + between(1, 9);
    const Text queries = tensor(reals(type, heads * key_width));
    if (chance(12)) {
      const TensorType keys = blocks_.at(between(0, 1));
      return words({"full attention of", queries, "over", tensor(reals(keys, heads * key_width)),
                    "and", tensor(reals(keys, type.cols())), "with", number(heads), "heads"});
    }

    const int64_t groups = divisor_of(heads);
    const int64_t count = table_rows_for(type);
    const Text keys = cache(fixed(count, groups * key_width));
    const Text values =
        chance(15) ? fmt::format("(the first {} of every {} of {})", value_width, key_width, keys)
                   : cache(fixed(count, groups * value_width));
    const bool is_causal = !type.is_one_row() || chance(30);
    const Text place = position(count, type.rows());
    return words({is_causal ? "causal" : "", "attention of", queries, "over", keys, "and", values,
                  fmt::format("with {} heads {} groups", heads, groups),
                  is_causal ? "from " + place : perhaps(85, "up to " + place),
                  attention_clauses(heads), is_causal ? causal_clauses(type, count) : ""});
  }

  Text attention_clauses(int64_t heads) {
    return words({perhaps(35, words({one_of({"within a window of", "within chunks of"}),
                                     one_of({"1", "2", "5", "64", "300"})})),
                  perhaps(20, "scaled by 0.25"), perhaps(20, "capped at 2.5"),
                  chance(20) ? "with sinks " + weight(fixed(1, heads)) : "",
                  chance(20) ? "with linear biases " + constant(fixed(1, heads), "0 to 0.5") : ""});
  }

  Text causal_clauses(const TensorType& queries, int64_t keys) {
    const TensorType starts =
        queries.has_fixed_rows() && chance(50)
            ? fixed(1, queries.rows(), Kind::Int)
            : TensorType{Kind::Int, queries.rows(), 1, queries.shape[0].scalar};
    return words({perhaps(20, "with a bidirectional prefix of " + position(keys, 1)),
                  chance(20) ? "with rows starting at " + input(starts) : ""});
  }

  Phrase convolution(const TensorType& type) {
    const TensorType taps = fixed(one_of({1, 2, 4, 4}), type.cols());
    return words({"causal conv of", numeric(type), "with weight", weight(taps), "state",
                  recurrent_state(taps), "over", number(taps.rows()), "taps"});
  }

  /// Unit keys, and gates between 0 and 1, keep the memory from growing.
  Phrase delta(const TensorType& type) {
    const int64_t heads = divisor_of(type.cols());
    const int64_t head = type.cols() / heads;
    if (head > 70) return std::nullopt;
    const int64_t groups = divisor_of(heads);
    const bool is_block = chance(50);
    const auto mixed = [&](const TensorType& part) {
      return is_block ? define(part, "silu of (" + *convolution(part) + ")") : tensor(part);
    };
    const auto unit = [&] {
      const TensorType part = reals(type, groups * head);
      return shared(part, define(part, words({"l2norm of", mixed(part), "across", number(groups),
                                              "heads per row"})));
    };
    const TensorType gates = reals(type, heads);
    const TensorType rates = fixed(1, heads);
    return words({"gated delta of",
                  unit(),
                  "over",
                  unit(),
                  "and",
                  mixed(type),
                  "with",
                  perhaps(30, "sigmoid"),
                  "gate",
                  tensor(type),
                  "beta (sigmoid of",
                  tensor(gates),
                  ") decay (decay of",
                  tensor(gates),
                  "with bias",
                  weight(rates),
                  "rate",
                  constant(rates, "-1 to -0.1"),
                  ") state",
                  recurrent_state(fixed(type.cols(), head)),
                  "norm",
                  weight(fixed(1, head)),
                  fmt::format("with {} heads {} groups", heads, groups),
                  "with epsilon 0.01"});
  }

  Phrase experts(const TensorType& type) {
    if (type.cols() > 70) return std::nullopt;
    const int64_t count = one_of({1, 2, 6, 8, 12});
    const int64_t hidden = one_of({1, 5, 16, 32});
    const int64_t groups = chance(60) ? 1 : divisor_of(count);
    const int64_t kept = between(1, groups);
    const auto part = [&](const char* name, const TensorType& weights, const TensorType& biases) {
      return words({name, weight(weights), chance(20) ? "plus " + weight(biases) : ""});
    };
    return words(
        {"moe of", tensor(type), "with", part("router", fixed(type.cols(), count), fixed(1, count)),
         part("gate", fixed(count * hidden, type.cols()), fixed(count, hidden)),
         part("up", fixed(count * hidden, type.cols()), fixed(count, hidden)),
         part("down", fixed(count * type.cols(), hidden), fixed(count, type.cols())), "choosing",
         number(between(1, std::min<int64_t>(3, count / groups * kept))), "of", number(count),
         perhaps(40, "by sigmoid"), chance(30) ? "biased by " + weight(fixed(1, count)) : "",
         groups == 1 ? "" : fmt::format("within the top {} of {} groups", kept, groups),
         perhaps(30, "without renormalizing"), perhaps(30, "scaled by 2.5")});
  }

  std::mt19937_64 random_;
  RandomProgram program_;
  std::array<TensorType, 2> blocks_;  ///< The program's usual row counts.
  std::array<int64_t, 3> widths_{};
  std::vector<std::pair<Text, TensorType>> tensors_;
  std::set<Text> narrow_;
  bool uses_formats_ = chance(25);
  int64_t phrases_left_ = 0;
};

}  // namespace

RandomProgram random_program(uint64_t seed) { return Generator(seed).run(); }

std::string text_of(const RandomProgram& program) {
  std::string text = "## Main\n";
  for (const RandomSentence& sentence : program) text += sentence.text + "\n";
  return text;
}

RandomProgram shrunk(RandomProgram program, const std::function<bool(const std::string&)>& fails) {
  for (std::string before; before != text_of(program);) {
    before = text_of(program);
    for (ptrdiff_t index = std::ssize(program) - 1; index >= 0; --index) {
      const RandomSentence sentence = program[index];
      RandomProgram smaller = program;
      smaller.erase(smaller.begin() + index);
      if (!fails(text_of(smaller))) {
        if (sentence.stand_in.empty() || sentence.stand_in == sentence.text) continue;
        smaller.insert(smaller.begin() + index, {sentence.stand_in});
        if (!fails(text_of(smaller))) continue;
      }
      program = std::move(smaller);
    }
  }
  return program;
}

}  // namespace logos
