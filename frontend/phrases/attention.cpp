// The three attention phrases and their clauses.
#include <fmt/format.h>

#include <cmath>

#include "frontend/phrases/phrases.h"

namespace logos::frontend {
namespace {

enum class Mask : uint8_t { OneQuery, Causal, Full };

/// What the cap and the linear biases do to a scaled score; null if there is neither.
std::shared_ptr<const Graph> score_body(Call& call) {
  if (!call.has("C") && !call.has("M")) return nullptr;
  using enum Pointwise;
  using enum op::ScoreArgument;
  Graph body;
  const auto add = [&](Op op, std::vector<NodeId> operands = {}) {
    return body.add({std::move(op), std::move(operands), {}, call.builder().sentence()});
  };
  const auto argument = [&](op::ScoreArgument which) {
    return add(op::Input{static_cast<int>(which)});
  };

  NodeId score = argument(Score);
  if (call.has("C")) {
    if (call.real("C") == 0) call.fail_range("C", "other than 0");
    score = add(op::Map{Cap}, {score, add(op::Number{call.real("C")})});
  }
  if (call.has("M")) {
    const NodeId gap = add(op::Map{Subtract}, {argument(QueryPosition), argument(KeyPosition)});
    const NodeId bias = add(op::Map{Multiply}, {argument(HeadValue), add(op::Map{Abs}, {gap})});
    score = add(op::Map{Subtract}, {score, bias});
  }
  body.results.push_back({"score", score});
  return std::make_shared<const Graph>(std::move(body));
}

TensorRef row_starts(Call& call) {
  const TensorType& queries = call.tensor("Q")->type;
  const TensorType& type = call.int_tensor("STARTS")->type;
  if (type.actual_rows() == queries.actual_rows() && type.cols == 1) {
    return call.row_numbers("STARTS", "K");
  }
  if (queries.row_count != kNone || type.row_count != kNone ||
      type.rows * type.cols != queries.rows) {
    call.fail_shape("STARTS", call.builder().shape_of(with_width(queries, 1)));
  }
  return call.builder().reshape(call.row_numbers("STARTS", "K"), 1, queries.rows);
}

void place_queries(Call& call, Mask mask, op::Attention& attention) {
  const TensorType& queries = call.tensor("Q")->type;
  if (mask == Mask::OneQuery && !queries.is_one_row()) {
    call.fail_shape("Q", "one row (`causal attention` takes a block)");
  }
  attention.sees_all_keys = mask == Mask::Full;
  attention.has_positions = call.has("POSITIONS");
  if (call.has("P")) {
    attention.first_query = call.position("P", queries, "K");
  } else if (mask == Mask::OneQuery) {
    attention.first_query = call.tensor("K")->type.actual_rows();
    --attention.first_query.offset;
  }
  if (call.has("W") && call.has("CHUNK")) {
    fail(Fault::Malformed, call.operand("CHUNK").span, "a window or chunks", "both");
  }
  attention.window = call.count("W", 0);
  attention.chunk = call.count("CHUNK", 0);
  if (call.has("PREFIX") && !are_equal(call.value("PREFIX"), int64_t{0})) {
    attention.prefix = call.position("PREFIX", {}, "K");
  }
}

/// The operands that give each query keys of its own.
void add_own_keys(Call& call, op::Attention& attention, std::vector<TensorRef>& operands) {
  const TensorType& queries = call.tensor("Q")->type;
  const Call::SlotName table = call.has("CHOSEN") ? "CHOSEN" : "PAGES";
  int64_t last_position = call.tensor("K")->type.rows;
  if (call.has("CHOSEN") && call.has("PAGES")) {
    fail(Fault::Malformed, call.operand("PAGES").span, "chosen rows or pages", "both");
  }
  if (call.has(table)) {
    const int64_t rows = call.fixed_tensor("K")->type.rows;
    attention.page_rows = call.count("SIZE");
    if (rows % attention.page_rows != 0) {
      call.fail(Fault::DoesNotDivide, "SIZE", {"K"},
                fmt::format("the {} rows of {}", rows, call.label("K")),
                fmt::format("pages of {}", attention.page_rows));
    }
    const int64_t pages = call.tensor(table)->type.cols;
    call.tensor_shaped(table, with_width(queries, pages));
    if (attention.page_rows > 1) last_position = call.product(pages, attention.page_rows);
  }
  if (attention.has_positions) {
    call.tensor_shaped("POSITIONS", with_width(queries, 1));
    call.fixed_tensor("K");
    operands.push_back(call.indices("POSITIONS", last_position));
  }
  if (call.has(table)) {
    operands.push_back(call.indices(table, call.tensor("K")->type.rows / attention.page_rows));
  }
}

Value attend(Call& call, Mask mask) {
  op::Attention attention{.heads = call.count("H")};
  attention.groups = call.count("G", attention.heads);
  if (attention.heads % attention.groups != 0) {
    call.fail(Fault::DoesNotDivide, "G", {}, fmt::format("{} heads", attention.heads),
              fmt::format("{} groups", attention.groups));
  }
  const int64_t head_width = call.part_width("Q", attention.heads, "heads");
  const TensorType& keys = call.tensor("K")->type;
  std::vector<TensorRef> operands{
      call.tensor("Q"), call.tensor_shaped("K", with_width(keys, attention.groups * head_width)),
      call.tensor_shaped("V", with_width(keys, call.tensor("V")->type.cols))};
  const int64_t value_width = call.part_width("V", attention.groups, "groups");

  place_queries(call, mask, attention);
  attention.scale = call.has("S") ? call.real("S") : 1 / std::sqrt(static_cast<double>(head_width));
  attention.has_sinks = call.has("SINKS");
  attention.has_head_values = call.has("M");
  attention.has_row_starts = call.has("STARTS");
  for (const Call::SlotName slot : {"SINKS", "M"}) {
    if (call.has(slot)) operands.push_back(call.vector_of(slot, attention.heads));
  }
  if (attention.has_row_starts) operands.push_back(row_starts(call));
  add_own_keys(call, attention, operands);
  const TensorType type = with_width(operands[0]->type, call.product(attention.heads, value_width));
  return call.builder().add(attention, operands, type, score_body(call));
}

}  // namespace

void add_attention_phrases(Vocabulary& vocabulary) {
  const std::string common = "attention of <Q> over <K> and <V> with <#H> heads|head";
  const std::string grouped = common + " <#G> groups|group";
  const std::string clauses =
      " [within a window of <#W>] [within chunks of <#CHUNK>] [scaled by <#S>] [capped at <#C>]"
      " [with sinks <SINKS>] [with linear biases <M>]";
  const auto add = [&](const std::string& pattern, Mask mask) {
    Phrase& phrase = vocabulary.add(pattern, [mask](Call& call) { return attend(call, mask); });
    phrase.role = Role::Attention;
  };
  add(grouped + " [up to <#P>]" + clauses, Mask::OneQuery);
  const std::string own_keys =
      " [among the rows <CHOSEN>] [through the pages <PAGES> of <#SIZE> rows|row]";
  add("causal " + grouped + " from <#P>" + own_keys + clauses +
          " [with a bidirectional prefix of <#PREFIX>] [with rows starting at <STARTS>]",
      Mask::Causal);
  add("causal " + grouped + " at positions <POSITIONS>" + own_keys + clauses +
          " [with rows starting at <STARTS>]",
      Mask::Causal);
  add("full " + common, Mask::Full);
}

}  // namespace logos::frontend
