// The reference evaluator's attention: every score of every query, and then a plain softmax.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ir/reference_body.h"
#include "ir/reference_ops.h"

namespace logos::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Attention {
 public:
  Attention(const Node& node, std::span<const int64_t> scalars, Operands operands)
      : attention_(node.as<op::Attention>()),
        scalars_(scalars),
        operands_(operands),
        score_(result_named(node.body.get(), "score")),
        mask_(result_named(node.body.get(), "mask")) {
    size_t next = 3;
    sinks_ = attention_.has_sinks ? &operands[next++] : nullptr;
    row_starts_ = attention_.has_row_starts ? &operands[next++] : nullptr;
    positions_ = attention_.has_positions ? &operands[next++] : nullptr;
    pages_ = attention_.page_rows != 0 ? &operands[next] : nullptr;
    if (node.body) body_.emplace(*node.body, operands, scalars);
  }

  /// Adds one head's result to `sum`, and gives its log-sum-exp.
  double attend(int64_t row, int64_t head, std::vector<double>& sum) {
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

  static std::vector<double> part(const Tensor& x, int64_t row, int64_t index, int64_t parts) {
    std::vector<double> values(x.cols() / parts);
    x.read_reals(row * x.cols() + index * std::ssize(values), values);
    return values;
  }

  std::vector<double> of_group(size_t table, int64_t row, int64_t head) const {
    return part(operands_[table], row, head / (attention_.heads / attention_.groups),
                attention_.groups);
  }

  void add_value(std::vector<double>& sum, double weight, int64_t row, int64_t head) const {
    const std::vector<double> value = of_group(2, row, head);
    for (size_t index = 0; index < sum.size(); ++index) sum[index] += weight * value[index];
  }

  /// The first and last keys that the clauses let the query at key `n` see.
  std::pair<int64_t, int64_t> visible_keys(int64_t row, int64_t n) const {
    int64_t first = 0;
    int64_t last = attention_.sees_all_keys ? operands_[1].rows() - 1 : n;
    if (attention_.window != 0) first = std::max(first, n - attention_.window + 1);
    if (attention_.chunk != 0) first = std::max(first, n / attention_.chunk * attention_.chunk);
    if (row_starts_ != nullptr) first = std::max(first + 1, row_starts_->int_at(row)) - 1;
    if (attention_.prefix) last = std::max(last, attention_.prefix->value(scalars_));
    if (pages_ != nullptr) last = std::min(last, pages_->cols() * attention_.page_rows - 1);
    return {first, last};
  }

  int64_t row_of(int64_t row, int64_t key) const {
    if (pages_ == nullptr) return key;
    const int64_t page = pages_->int_at(row * pages_->cols() + key / attention_.page_rows) - 1;
    return page * attention_.page_rows + key % attention_.page_rows;
  }

  std::vector<Key> scored_keys(int64_t row, int64_t head) {
    const int64_t n = positions_ != nullptr ? positions_->int_at(row) - 1
                                            : row + attention_.first_query.value(scalars_);
    if (body_) {
      body_->set(variable::kRow, row + 1);
      body_->set(variable::kHead, head + 1);
      body_->set(variable::kQuery, n + 1);
    }
    const std::vector<double> query = part(operands_[0], row, head, attention_.heads);
    const auto [first, last] = visible_keys(row, n);
    std::vector<Key> keys;
    for (int64_t key = first; key <= last; ++key) {
      if (body_) body_->set(variable::kKey, key + 1);
      if (body_ && mask_ != kNone && body_->value_of(mask_).real == 0) continue;
      const std::vector<double> found = of_group(1, row_of(row, key), head);
      double score =
          std::inner_product(query.begin(), query.end(), found.begin(), 0.0) * attention_.scale;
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
  NodeId score_;
  NodeId mask_;
  const Tensor* sinks_;
  const Tensor* row_starts_;
  const Tensor* positions_;
  const Tensor* pages_;
  std::optional<Body> body_;
};

}  // namespace

void attention(const Node& node, std::span<const int64_t> scalars, Operands operands, Tensor& out,
               Tensor& log_sum_exp) {
  Attention attention(node, scalars, operands);
  const int64_t heads = log_sum_exp.cols();
  for (int64_t index = 0; index < log_sum_exp.size(); ++index) {
    std::vector<double> sum(out.cols() / heads);
    log_sum_exp.set_real(index, attention.attend(index / heads, index % heads, sum));
    int64_t place = index * std::ssize(sum);
    for (const double item : sum) out.set_real(place++, item);
  }
}

}  // namespace logos::reference
