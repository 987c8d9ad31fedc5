// The three attention phrases and their clauses.
#include <algorithm>
#include <cmath>

#include "frontend/phrases/phrases.h"
#include "frontend/tracing/body_maker.h"
#include "ir/body.h"

namespace logos::frontend {
namespace {

enum class Mask : uint8_t { OneQuery, Causal, Full };

/// The positions at which the queries can stand.
TensorRef query_variable(Call& call, const op::Attention& attention, int64_t keys) {
  const TensorType& queries = call.tensor("Q")->type;
  const Span& span = call.expr().span;
  if (attention.sees_all_keys) return row_variable(call, queries);
  if (attention.has_positions || attention.first_query.scalar != kNone) {
    const Position last =
        attention.page_rows == 0 ? call.tensor("K")->type.from_end(2).actual() : Position{keys};
    return counting_term(1, last, keys, span);
  }
  const Extent& rows = queries.from_end(2);
  const int64_t before = attention.first_query.offset;
  return counting_term(before + 1, {before + rows.actual().offset, rows.scalar},
                       std::min(before + rows.size, keys), span);
}

/// Counts the separate attentions of a batch.
TensorRef sequence_variable(Call& call) {
  const TensorType& queries = call.tensor("Q")->type;
  if (call.has("b") && queries.rank() > 3)
    call.fail_shape("Q", "of three axes, to count its sequences");
  const Extent& batch = queries.from_end(3);
  return counting_term(1, batch.actual(), batch.size, call.expr().span);
}

/// The cap, the linear biases and the program's own score and mask; null if there are none.
std::shared_ptr<const Graph> make_body(Call& call, const op::Attention& attention,
                                       std::vector<TensorRef>& operands) {
  using enum Pointwise;
  const Span& span = call.expr().span;
  const Extent& keys = call.tensor("K")->type.from_end(2);
  const int64_t key_count =
      attention.page_rows == 0 ? keys.size : operands.back()->type.cols() * attention.page_rows;
  const TensorRef row = row_variable(call, call.tensor("Q")->type);
  const TensorRef head = counting_term(1, {attention.heads}, attention.heads, span);
  const TensorRef query = query_variable(
      call, attention, attention.page_rows == 1 ? std::max(key_count, keys.size) : key_count);
  const TensorRef key = counting_term(1, keys.actual(), key_count, span);
  const TensorRef given = real_variable(span);

  const TensorRef sequence = sequence_variable(call);

  TensorRef score = given;
  if (call.has("C")) {
    if (call.real("C") == 0) call.fail_range("C", "other than 0");
    score = map_terms(Cap, {score, call.real("C")}, span);
  }
  if (call.has("M")) {
    const TensorRef slopes = call.vector_of("M", attention.heads);
    const TensorRef slope = term_cell(
        {op::Item{}, slopes->type.kind, {term_of(int64_t{1}, span), head->term}, slopes}, span);
    const TensorRef gap =
        map_terms(Abs, {map_terms(Subtract, {query, key}, span, Kind::Real)}, span);
    score = map_terms(Subtract, {score, map_terms(Multiply, {slope, gap}, span)}, span);
  }

  BodyMaker body(call.builder(), operands, span);
  body.bind(row, variable::kRow);
  body.bind(head, variable::kHead);
  body.bind(query, variable::kQuery);
  body.bind(key, variable::kKey);
  body.bind(given, variable::kScore);
  body.bind(sequence, variable::of_axis(3));
  std::vector<std::pair<Call::SlotName, TensorRef>> names{
      {"h", head}, {"q", query}, {"k", key}, {"r", row}, {"b", sequence}};
  if (call.has("MASK")) body.add_result("mask", call.term("MASK", names));
  names.emplace_back("s", score);
  if (call.has("SCORE")) {
    body.add_result("score", call.term("SCORE", names));
  } else if (score != given) {
    body.add_result("score", score);
  }
  return std::move(body).finish();
}

TensorRef row_starts(Call& call) {
  const TensorType& queries = call.tensor("Q")->type;
  const TensorType& type = call.int_tensor("STARTS")->type;
  if (type.actual_rows() == queries.actual_rows() && type.cols() == 1) {
    return call.row_numbers("STARTS", "K");
  }
  if (!queries.has_fixed_rows() || !type.has_fixed_rows() ||
      type.rows() * type.cols() != queries.rows()) {
    call.fail_shape("STARTS", call.builder().shape_of(with_width(queries, 1)));
  }
  return call.builder().reshape(call.row_numbers("STARTS", "K"), 1, queries.rows());
}

void place_queries(Call& call, Mask mask, op::Attention& attention) {
  const TensorType& queries = call.tensor("Q")->type;
  if (mask == Mask::OneQuery && queries.from_end(2).size != 1) {
    call.fail_shape("Q", "one row (`causal attention` takes a block)");
  }
  attention.sees_all_keys = mask == Mask::Full;
  attention.has_positions = call.has("POSITIONS");
  if (call.has("P")) {
    attention.first_query = call.position("P", queries, "K");
  } else if (mask == Mask::OneQuery) {
    attention.first_query = call.tensor("K")->type.from_end(2).actual();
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
  int64_t last_position = call.tensor("K")->type.rows();
  if (call.has("CHOSEN") && call.has("PAGES")) {
    fail(Fault::Malformed, call.operand("PAGES").span, "chosen rows or pages", "both");
  }
  // These speak of a key's position, which a list of chosen rows does not keep.
  for (const Call::SlotName slot : {"W", "CHUNK", "M", "PREFIX", "STARTS", "h"}) {
    if (!call.has("CHOSEN") || !call.has(slot)) continue;
    fail(Fault::Misplaced, call.operand(slot).span, "this clause",
         "in an attention without `among the rows`");
  }
  if (call.has(table)) {
    call.fixed_tensor("K");
    attention.page_rows = call.count("SIZE");
    call.divided("K", Measure::Rows, attention.page_rows, "pages of {}", "SIZE");
    const int64_t pages = call.tensor(table)->type.cols();
    const bool is_shared = attention.page_rows > 1 && call.tensor(table)->type.is_one_row();
    call.tensor_shaped(table, with_width(is_shared ? TensorType{} : queries, pages));
    if (attention.page_rows > 1) last_position = call.product(pages, attention.page_rows);
  }
  if (attention.has_positions) {
    call.tensor_shaped("POSITIONS", with_width(queries, 1));
    call.fixed_tensor("K");
    operands.push_back(call.indices("POSITIONS", last_position));
  }
  if (call.has(table)) {
    operands.push_back(call.indices(table, call.tensor("K")->type.rows() / attention.page_rows));
  }
}

/// Axes before the last two are a batch of separate attentions.
void check_batches(Call& call) {
  const int rank = std::max({call.tensor("Q")->type.rank(), call.tensor("K")->type.rank(),
                             call.tensor("V")->type.rank(), 2});
  for (const Call::SlotName slot : {"Q", "K", "V"}) call.with_axes(slot, rank);
  TensorType keys = call.tensor("Q")->type;
  std::copy_n(call.tensor("K")->type.shape.rbegin(), 2, keys.shape.rbegin());
  call.tensor_shaped("K", keys);
  for (const Call::SlotName slot : {"STARTS", "POSITIONS", "CHOSEN", "PAGES"}) {
    if (rank > 2 && call.has(slot))
      fail(Fault::Misplaced, call.operand(slot).span, "this clause", "in an attention of matrices");
  }
}

Value attend(Call& call, Mask mask) {
  check_batches(call);
  op::Attention attention{.heads = call.count("H")};
  attention.groups = call.count("G", attention.heads);
  call.check_groups("G", attention.groups, attention.heads, "heads");
  const int64_t head_width = call.head_width("Q", attention.heads);
  const TensorType& keys = call.tensor("K")->type;
  std::vector<TensorRef> operands{
      call.tensor("Q"), call.tensor_shaped("K", with_width(keys, attention.groups * head_width)),
      call.tensor_shaped("V", with_width(keys, call.tensor("V")->type.cols()))};
  const int64_t value_width =
      call.divided("V", Measure::Columns, attention.groups, "{} groups", "V");

  place_queries(call, mask, attention);
  attention.scale = call.has("S") ? call.real("S") : 1 / std::sqrt(static_cast<double>(head_width));
  attention.has_sinks = call.has("SINKS");
  attention.has_row_starts = call.has("STARTS");
  attention.normalizes = !call.has_clause("without");
  for (const Call::SlotName slot : {"SINKS", "LSE"}) {
    if (attention.normalizes || !call.has(slot)) continue;
    fail(Fault::Misplaced, call.operand(slot).span, "this clause",
         "in an attention with a softmax");
  }
  if (attention.has_sinks) operands.push_back(call.vector_of("SINKS", attention.heads));
  if (attention.has_row_starts) operands.push_back(row_starts(call));
  add_own_keys(call, attention, operands);
  const TensorType type = with_width(operands[0]->type, call.product(attention.heads, value_width));
  const std::shared_ptr<const Graph> body = make_body(call, attention, operands);
  const TensorType per_head = with_width(type, attention.heads);
  if (call.has("LSE")) call.tensor_shaped("LSE", per_head);
  const TensorRef result = call.builder().add(attention, operands, type, body);
  if (!call.has("LSE")) return result;
  TensorRef sums = call.builder().add(op::LogSumExp{}, {result}, per_head);
  if (!call.interpreter().changing(call.operand("LSE")).state_name.empty())
    sums = call.builder().write_rows(call.tensor("LSE"), {}, sums);
  call.replace("LSE", sums);
  return result;
}

}  // namespace

void add_attention_phrases(Vocabulary& vocabulary) {
  const std::string common = "attention of <Q> over <K> and <V> with <#H> heads|head";
  const std::string grouped = common + " <#G> groups|group";
  const std::string clauses =
      " [within a window of <#W>] [within chunks of <#CHUNK>] [scaled by <#S>] [capped at <#C>]"
      " [with sinks <SINKS>] [with linear biases <M>]";
  const std::string own =
      " [for head <$h> query <$q> key <$k> [row <$r>] [sequence <$b>] [scoring <$s> as <*SCORE?>] "
      "[seeing "
      "<*MASK?>]]"
      " [without softmax] [with its log sum exp in <LSE!>]";
  const auto add = [&](const std::string& pattern, Mask mask) -> Phrase& {
    Phrase& phrase =
        vocabulary.add(pattern + own, [mask](Call& call) { return attend(call, mask); });
    phrase.role = Role::Attention;
    return phrase;
  };
  vocabulary.start_subject("Attention");
  add(grouped + " [up to <#P>]" + clauses, Mask::OneQuery)
      .about("One query, which sees the keys up to row P, or all of them.",
             "attention of V over S and S with 1 head 1 group up to 3 => "
             "F.scaled_dot_product_attention(V, S[:3], S[:3])");
  const std::string own_keys =
      " [among the rows <CHOSEN>] [through the pages <PAGES> of <#SIZE> rows|row]";
  add("causal " + grouped + " from <#P>" + own_keys + clauses +
          " [with a bidirectional prefix of <#PREFIX>] [with rows starting at <STARTS>]",
      Mask::Causal)
      .about("A block of queries from position P. Each sees the keys up to its own position.",
             "causal attention of P over P and Mask with 1 head 1 group from 1 => "
             "F.scaled_dot_product_attention(P, P, Mask, is_causal=True)");
  add("causal " + grouped + " at positions <POSITIONS>" + own_keys + clauses +
          " [with rows starting at <STARTS>]",
      Mask::Causal)
      .about("Causal attention, with each query at the position that an Int column gives.",
             "causal attention of P over S and S with 1 head 1 group at positions Labels => "
             "F.scaled_dot_product_attention(P, S, S, torch.arange(7) < Labels)");
  add("full " + common + " [<#G> groups|group] [scaled by <#S>]", Mask::Full)
      .about("Every query sees every key.",
             "full attention of X over S and S with 1 head => F.scaled_dot_product_attention(X, S, "
             "S)");
}

}  // namespace logos::frontend
