#include "ir/ops/attention.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/body.h"
#include "ir/ops/defining.h"
#include "ir/reference_body.h"

namespace logos {

using namespace reference;

namespace {

/// The reference for attention. It computes all of a query's scores, and then a plain softmax.
class Attender {
 public:
  explicit Attender(const Evaluation& at)
      : attention_(at.node.as<op::Attention>()),
        scalars_(at.scalars),
        operands_(at.in),
        height_(at.operand(0).from_end(2).actual().value(at.scalars)),
        keys_(at.operand(1).from_end(2).actual().value(at.scalars)),
        score_(result_named(at.node.body.get(), "score")),
        mask_(result_named(at.node.body.get(), "mask")) {
    const AttentionPlaces places = places_of(attention_);
    if (attention_.has_sinks) sinks_ = &operands_[places.sinks];
    if (attention_.has_row_starts) row_starts_ = &operands_[places.row_starts];
    if (attention_.has_positions) positions_ = &operands_[places.positions];
    if (attention_.page_rows != 0) pages_ = &operands_[places.pages];
    if (at.node.body) body_.emplace(at);
  }

  /// Adds one head's result to `sum`, and gives its log-sum-exp.
  double attend(int64_t row, int64_t head, Vector& sum) {
    const std::vector<Key> keys = scored_keys(row, head);
    double log_total = 0;
    if (attention_.normalizes) {
      const double sink = sinks_ != nullptr ? sinks_->real_at(head) : -kInfinity;
      double peak = sink;
      for (const Key& key : keys)
        peak = std::isnan(key.score) ? key.score : std::max(peak, key.score);
      if (peak == -kInfinity) return peak;
      double total = std::exp(sink - peak);
      for (const Key& key : keys) total += std::exp(key.score - peak);
      log_total = peak + std::log(total);
      for (const Key& key : keys) add_value(sum, std::exp(key.score - peak) / total, key.row, head);
    } else {
      for (const Key& key : keys) add_value(sum, key.score, key.row, head);
    }
    return log_total;
  }

 private:
  struct Key {
    int64_t row;
    double score;
  };

  /// The part of a row of the keys or the values that belongs to a head's group.
  Vector of_group(size_t table, int64_t row, int64_t head) const {
    const Tensor& x = operands_[table];
    const int64_t group = head / (attention_.heads / attention_.groups);
    return read(x, row, group, x.cols() / attention_.groups);
  }

  void add_value(Vector& sum, double weight, int64_t row, int64_t head) const {
    add_scaled(sum, weight, of_group(2, row, head));
  }

  /// The first and last keys that the clauses let the query at key `n` see.
  std::pair<int64_t, int64_t> visible_keys(int64_t row, int64_t n) const {
    int64_t first = 0;
    int64_t last = attention_.sees_all_keys ? keys_ - 1 : n;
    if (attention_.window != 0) first = std::max(first, n - attention_.window + 1);
    if (attention_.chunk != 0) first = std::max(first, n / attention_.chunk * attention_.chunk);
    if (row_starts_ != nullptr) first = std::max(first + 1, row_starts_->int_at(row)) - 1;
    if (attention_.prefix) last = std::max(last, attention_.prefix->value(scalars_));
    if (pages_ != nullptr) last = std::min(last, pages_->cols() * attention_.page_rows - 1);
    return {first, last};
  }

  int64_t row_of(int64_t row, int64_t key) const {
    if (pages_ == nullptr) return row / height_ * keys_ + key;
    const int64_t page =
        pages_->int_at(row % pages_->rows() * pages_->cols() + key / attention_.page_rows) - 1;
    return page * attention_.page_rows + key % attention_.page_rows;
  }

  std::vector<Key> scored_keys(int64_t row, int64_t head) {
    const int64_t n = positions_ != nullptr
                          ? positions_->int_at(row) - 1
                          : row % height_ + attention_.first_query.value(scalars_);
    if (body_) {
      body_->set(variable::kRow, row % height_ + 1);
      body_->set(variable::of_axis(3), row / height_ + 1);
      body_->set(variable::kHead, head + 1);
      body_->set(variable::kQuery, n + 1);
    }
    const Vector query = read(operands_[0], row, head, operands_[0].cols() / attention_.heads);
    const auto [first, last] = visible_keys(row, n);
    std::vector<Key> keys;
    for (int64_t key = first; key <= last; ++key) {
      if (body_) body_->set(variable::kKey, key + 1);
      if (body_ && mask_ != kNone && body_->value_of(mask_).real == 0) continue;
      double score = dot(query, of_group(1, row_of(row, key), head)) * attention_.scale;
      if (body_ && score_ != kNone) {
        body_->set(variable::kScore, Number{score});
        score = body_->value_of(score_).real;
      }
      keys.push_back({row_of(row, key), score});
    }
    return keys;
  }

  const op::Attention& attention_;
  std::span<const int64_t> scalars_;
  Operands operands_;
  int64_t height_;  ///< The queries in each matrix of the batch.
  int64_t keys_;    ///< The keys in each.
  NodeId score_;
  NodeId mask_;
  const Tensor* sinks_ = nullptr;
  const Tensor* row_starts_ = nullptr;
  const Tensor* positions_ = nullptr;
  const Tensor* pages_ = nullptr;
  std::optional<Body> body_;
};

}  // namespace

std::string op::Attention::attributes(const Node& /*node*/) const {
  std::string text = fmt::format(" heads={} groups={} scale={}", heads, groups, scale);
  text += sees_all_keys ? " all_keys" : " first_query=" + to_string(first_query);
  if (window != 0) text += fmt::format(" window={}", window);
  if (chunk != 0) text += fmt::format(" chunk={}", chunk);
  if (prefix) text += " prefix=" + to_string(*prefix);
  if (has_sinks) text += " sinks";
  if (!normalizes) text += " no_softmax";
  if (has_row_starts) text += " row_starts";
  if (has_positions) text += " positions";
  if (page_rows != 0) text += fmt::format(" page_rows={}", page_rows);
  return text;
}

void op::Attention::verify(const Check& check) const {
  const size_t own = places_of(*this).end;
  check.takes(own, check.node.body ? SIZE_MAX : own);
  const TensorType& q = check.operand(0);
  const TensorType& k = check.operand(1);
  const TensorType& v = check.operand(2);
  check.require(divides(heads, q.cols()) && divides(groups, heads),
                "its heads and groups do not divide its queries");
  check.require(
      k.cols() == q.cols() / heads * groups && k.has_rows_of(v) && divides(groups, v.cols()),
      "its keys or values have the wrong shape");
  check.gives(Kind::Real, q, v.cols() / groups * heads);
  check.require(q.rank() <= 2 ? k.rank() <= 2
                              : (q.rank() == k.rank() && own == 3U + (has_sinks ? 1 : 0) &&
                                 std::equal(q.shape.begin(), q.shape.end() - 2, k.shape.begin())),
                "its batches differ");
  check.require(window >= 0 && chunk >= 0, "its window or chunk is negative");
  check.position(first_query);
  if (prefix) check.position(*prefix);

  const AttentionOperands optional = optional_operands(check.node);
  check.require(optional.sinks == kNone ||
                    (normalizes && has_shape(check.graph[optional.sinks].type, 1, heads)),
                "its sinks are not 1 by heads, for a softmax");
  check.int_column(optional.positions, q);
  check.require(!sees_all_keys || (!has_positions && page_rows == 0), "it has no positions");
  check.require(optional.pages == kNone || (k.is_fixed() && divides(page_rows, k.rows()) &&
                                            check.graph[optional.pages].type.kind == Kind::Int &&
                                            (check.graph[optional.pages].type.has_rows_of(q) ||
                                             check.graph[optional.pages].type.is_one_row())),
                "it needs whole pages, and Int numbers of them for each row or for all");
  if (optional.row_starts == kNone) return;
  const TensorType& starts = check.graph[optional.row_starts].type;
  check.require(starts.kind == Kind::Int && (has_shape(starts, 1, q.rows()) ||
                                             (starts.has_rows_of(q) && starts.cols() == 1)),
                "it needs an Int start for each row");
}

Read op::Attention::reads(const Graph& /*graph*/, const Node& /*node*/, size_t operand) const {
  if (operand > 2) return {Read::Memory};
  return operand == 0 ? Read{Read::Parts, false, heads} : Read{Read::Address, false, groups};
}

Tensor op::Attention::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  at.second = Tensor(DType::F64, out.rows(), heads);
  Attender attender(at);
  for (int64_t index = 0; index < at.second.size(); ++index) {
    Vector sum(out.cols() / heads);
    at.second.set_real(index, attender.attend(index / heads, index % heads, sum));
    write(out, index / heads, index % heads, sum);
  }
  return out;
}

std::vector<IndexUse> op::Attention::index_uses(const Graph& graph, const Node& node) const {
  const AttentionPlaces places = places_of(*this);
  std::vector<IndexUse> uses;
  if (has_positions) uses.push_back({places.positions, last_position(graph, node), "position"});
  if (page_rows != 0) {
    uses.push_back({places.pages,
                    {graph[node.operands[1]].type.rows() / page_rows},
                    page_rows == 1 ? "row" : "page",
                    /*are_pages=*/true});
  }
  return uses;
}

std::vector<RowUse> op::Attention::row_uses(const Graph& graph, const Node& node) const {
  if (sees_all_keys) return {};
  const NodeId keys = node.operands[1];
  std::vector<RowUse> uses;
  if (!has_positions) {
    uses.push_back({keys, first_query, node.type.from_end(2).actual(), last_position(graph, node),
                    "attends from"});
  }
  if (prefix) {
    uses.push_back({keys,
                    {0},
                    {prefix->offset + 1, prefix->scalar},
                    graph[keys].type.from_end(2).actual(),
                    "has a prefix of"});
  }
  return uses;
}

bool op::Attention::reads_a_scalar() const {
  return first_query.scalar != kNone || (prefix && prefix->scalar != kNone);
}

void op::LogSumExp::verify(const Check& check) const {
  check.takes(1);
  check.require(
      check.node.operands[0] == check.id - 1 && check.graph[check.id - 1].is<op::Attention>(),
      "it does not stand directly after its attention");
  check.gives(Kind::Real, check.operand(0), check.graph[check.id - 1].as<op::Attention>().heads);
}

Tensor op::LogSumExp::evaluate(Evaluation& at) const { return std::move(at.second); }

AttentionPlaces places_of(const op::Attention& attention) {
  size_t next = 3;
  const auto take = [&](bool present) { return present ? next++ : next; };
  return {take(attention.has_sinks), take(attention.has_row_starts), take(attention.has_positions),
          take(attention.page_rows != 0), next};
}

AttentionOperands optional_operands(const Node& attention) {
  const AttentionPlaces at = places_of(attention.as<op::Attention>());
  const auto operand = [&](size_t place, size_t next) {
    return place == next ? kNone : attention.operands[place];
  };
  return {operand(at.sinks, at.row_starts), operand(at.row_starts, at.positions),
          operand(at.positions, at.pages), operand(at.pages, at.end)};
}

Position key_count(const Graph& graph, const Node& attention) {
  const NodeId pages = optional_operands(attention).pages;
  if (pages == kNone) return graph[attention.operands[1]].type.from_end(2).actual();
  return {graph[pages].type.cols() * attention.as<op::Attention>().page_rows};
}

Position last_position(const Graph& graph, const Node& attention) {
  // Chosen rows may be fewer than the rows before a query.
  const bool has_chosen_rows = attention.as<op::Attention>().page_rows == 1;
  const Position keys = key_count(graph, attention);
  return has_chosen_rows ? Position{std::max(keys.offset, graph[attention.operands[1]].type.rows())}
                         : keys;
}

}  // namespace logos
