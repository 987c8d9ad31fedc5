#include "ir/reference_ops.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace logos::reference {
namespace {

using Vector = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A tensor of one row or one column repeats.
int64_t index_of(const Tensor& x, int64_t row, int64_t col) {
  return (x.rows() == 1 ? 0 : row) * x.cols() + (x.cols() == 1 ? 0 : col);
}

double at(const Tensor& x, int64_t row, int64_t col) { return x.real_at(index_of(x, row, col)); }

/// Part number `part` of a row that is cut into parts of `width` columns. Ints are read as
/// unsigned, whose arithmetic wraps.
template <class T = double>
std::vector<T> read(const Tensor& x, int64_t row, int64_t part, int64_t width) {
  std::vector<T> values(width);
  const int64_t start = row * x.cols() + part * width;
  if constexpr (std::is_same_v<T, double>) {
    x.read_reals(start, values);
  } else {
    for (int64_t i = 0; i < width; ++i) values[i] = x.int_at(start + i);
  }
  return values;
}

template <class T>
void write(Tensor& x, int64_t row, int64_t part, const std::vector<T>& values) {
  int64_t index = row * x.cols() + part * std::ssize(values);
  for (const T value : values) {
    if constexpr (std::is_same_v<T, double>) {
      x.set_real(index++, value);
    } else {
      x.set_int(index++, static_cast<int64_t>(value));
    }
  }
}

Tensor as_row(const Vector& values) {
  Tensor row(DType::F64, 1, std::ssize(values));
  write(row, 0, 0, values);
  return row;
}

template <class T>
T dot(const std::vector<T>& a, const std::vector<T>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), T{0});
}

template <class T>
void add_scaled(std::vector<T>& sum, T factor, const std::vector<T>& x) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * x[i];
}

void divide(Vector& x, double divisor) {
  for (double& value : x) value /= divisor;
}

double larger(double a, double b) { return info(Pointwise::Max).real({a, b}); }
double sum_of(const Vector& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double mean_of(const Vector& x) { return sum_of(x) / static_cast<double>(x.size()); }
double max_of(const Vector& x) { return std::accumulate(x.begin(), x.end(), -kInfinity, larger); }
double sigmoid(double x) { return info(Pointwise::Sigmoid).real({x}); }

void softmax(Vector& x) {
  const double max = max_of(x);
  for (double& value : x) value = std::exp(value - max);
  divide(x, sum_of(x));
}

void rms_normalize(Vector& x, double epsilon) {
  divide(x, std::sqrt(dot(x, x) / static_cast<double>(x.size()) + epsilon));
}

/// One head of one row, as it is multiplied by a block of the weight.
template <class T>
struct Product {
  int64_t row;
  int64_t head;
  std::vector<T> x;
  std::vector<T> sum;
};

/// Goes through the weight a row at a time, so it is never widened whole, and a block that no row
/// chooses is never read.
template <class T>
void multiply(const op::Matmul& matmul, const MatmulShape& shape, Operands operands, Tensor& out) {
  const Tensor& x = operands[0];
  const Tensor& w = operands[1];
  std::vector<std::vector<Product<T>>> products(shape.blocks);
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t head = 0; head < matmul.heads; ++head) {
      const int64_t block = operands.size() > 2 ? operands[2].int_at(row * matmul.heads + head) - 1
                                                : head % shape.blocks;
      products[block].push_back({row, head,
                                 read<T>(x, row, x.cols() == shape.k ? 0 : head, shape.k),
                                 std::vector<T>(shape.n)});
    }
  }

  const int64_t block_rows = w.rows() / shape.blocks;
  for (int64_t block = 0; block < shape.blocks; ++block) {
    if (products[block].empty()) continue;
    for (int64_t i = 0; i < block_rows; ++i) {
      const std::vector<T> weights = read<T>(w, block * block_rows + i, 0, w.cols());
      for (Product<T>& product : products[block]) {
        if (matmul.out_by_in) {
          product.sum[i] = dot(product.x, weights);
        } else {
          add_scaled(product.sum, product.x[i], weights);
        }
      }
    }
    for (const Product<T>& product : products[block]) {
      write(out, product.row, product.head, product.sum);
    }
  }
}

/// A NaN outranks every number.
bool outranks(const Tensor& x, int64_t a, int64_t b) {
  if (x.dtype() == DType::I64) return x.int_at(a) > x.int_at(b);
  return !std::isnan(x.real_at(b)) && (std::isnan(x.real_at(a)) || x.real_at(a) > x.real_at(b));
}

/// `count` flat indices from `first`, best first and ties to the lower.
std::vector<int64_t> ranked(const Tensor& x, int64_t first, int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), first);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return outranks(x, a, b); });
  return order;
}

std::vector<bool> kept_groups(const op::TopK& top, const Tensor& scores, int64_t row) {
  const int64_t width = scores.cols() / top.groups;
  Vector merits(top.groups);
  for (int64_t group = 0; group < top.groups; ++group) {
    const std::vector<int64_t> best = ranked(scores, row * scores.cols() + group * width, width);
    for (int64_t rank = 0; rank < std::min(top.ranking, width); ++rank) {
      merits[group] += scores.real_at(best[rank]);
    }
  }
  const std::vector<int64_t> order = ranked(as_row(merits), 0, top.groups);
  std::vector<bool> kept(top.groups);
  for (int64_t rank = 0; rank < top.kept_groups; ++rank) kept[order[rank]] = true;
  return kept;
}

double noise(int64_t seed, int64_t column) {
  using Sample = op::Sample;
  const uint64_t y = (static_cast<uint64_t>(seed) * Sample::kSeedFactor + column) * Sample::kKey;
  uint64_t x = y;
  for (int round = 0; round < Sample::kRounds; ++round) {
    if (round > 0) x = (x << 32U) + (static_cast<int64_t>(x) >> 32);
    x = x * x + y + (round % 2 == 0 ? 0 : Sample::kKey);
  }
  const auto bits = static_cast<double>(static_cast<int64_t>(x) >> (64 - Sample::kNoiseBits));
  return std::ldexp(bits + 0.5, -Sample::kNoiseBits) + 0.5;
}

double least_kept_logit(const op::Sample& sample, Vector logits,
                        const std::function<double(double)>& weight_of) {
  std::erase_if(logits, [](double logit) { return std::isnan(logit); });
  std::ranges::sort(logits, std::greater{});
  double least = -kInfinity;
  if (sample.top_k != 0 && sample.top_k < std::ssize(logits)) least = logits[sample.top_k - 1];
  std::erase_if(logits, [&](double logit) { return logit < least; });
  if (sample.top_p == 1) return least;
  double missing = sample.top_p *
                   std::transform_reduce(logits.begin(), logits.end(), 0.0, std::plus{}, weight_of);
  for (const double logit : logits) {
    least = logit;
    missing -= weight_of(logit);
    if (missing <= 0) break;
  }
  return least;
}

}  // namespace

void map(const PointwiseInfo& function, Operands operands, Tensor& out) {
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t col = 0; col < out.cols(); ++col) {
      const auto real = [&](size_t i) {
        return i < operands.size() ? at(operands[i], row, col) : 0;
      };
      const auto integer = [&](size_t i) {
        return i < operands.size() ? operands[i].int_at(index_of(operands[i], row, col)) : 0;
      };
      const int64_t index = row * out.cols() + col;
      if (out.dtype() == DType::I64) {
        // Only a choice has a Real operand here, which is its condition.
        const int64_t first =
            operands[0].dtype() == DType::I64 ? integer(0) : int64_t{real(0) != 0};
        out.set_int(index, function.integer({first, integer(1), integer(2)}));
      } else {
        out.set_real(index, function.real({real(0), real(1), real(2)}));
      }
    }
  }
}

void norm(const op::Norm& norm, Operands operands, Tensor& out) {
  for (int64_t segment = 0; segment < out.size() / norm.segment; ++segment) {
    Vector x = read(operands[0], 0, segment, norm.segment);
    switch (norm.kind) {
      case op::NormKind::Layer: {
        const double mean = mean_of(x);
        for (double& value : x) value -= mean;
        [[fallthrough]];
      }
      case op::NormKind::Rms: rms_normalize(x, norm.epsilon); break;
      case op::NormKind::L2: divide(x, std::sqrt(dot(x, x) + norm.epsilon)); break;
      case op::NormKind::Softmax: softmax(x); break;
    }
    for (int64_t i = 0; i < norm.segment; ++i) {
      if (operands.size() > 1) x[i] *= operands[1].real_at(i);
      if (operands.size() > 2) x[i] += operands[2].real_at(i);
    }
    write(out, 0, segment, x);
  }
}

void reduce_rows(op::Reduction reduction, const Tensor& x, Tensor& out) {
  const PointwiseInfo& combine =
      info(reduction == op::Reduction::Sum ? Pointwise::Add : Pointwise::Max);
  for (int64_t row = 0; row < x.rows(); ++row) {
    if (out.dtype() == DType::I64) {
      const std::vector<int64_t> values = read<int64_t>(x, row, 0, x.cols());
      out.set_int(row,
                  std::accumulate(values.begin() + 1, values.end(), values[0],
                                  [&](int64_t a, int64_t b) { return combine.integer({a, b}); }));
    } else {
      const Vector values = read(x, row, 0, x.cols());
      out.set_real(row, reduction == op::Reduction::Sum ? sum_of(values) : max_of(values));
    }
  }
}

void rope(int64_t head_width, int64_t first_row, Operands operands, Tensor& out) {
  const int64_t half = operands[1].cols();
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t head = 0; head < out.cols() / head_width; ++head) {
      const Vector x = read(operands[0], row, head, head_width);
      Vector y = x;
      for (int64_t i = 0; i < half; ++i) {
        const double cos = at(operands[1], first_row + row, i);
        const double sin = at(operands[2], first_row + row, i);
        y[i] = x[i] * cos - x[i + half] * sin;
        y[i + half] = x[i] * sin + x[i + half] * cos;
      }
      write(out, row, head, y);
    }
  }
}

void matmul(const op::Matmul& matmul, const MatmulShape& shape, Operands operands, Tensor& out) {
  if (out.dtype() == DType::I64) return multiply<uint64_t>(matmul, shape, operands, out);
  multiply<double>(matmul, shape, operands, out);
}

void mix_heads(const Tensor& x, const Tensor& weights, Tensor& out) {
  for (int64_t row = 0; row < out.rows(); ++row) {
    Vector sum(out.cols());
    for (int64_t head = 0; head < weights.cols(); ++head) {
      add_scaled(sum, at(weights, row, head), read(x, row, head, out.cols()));
    }
    write(out, row, 0, sum);
  }
}

void top_k(const op::TopK& top, const Tensor& scores, Tensor& out) {
  const int64_t cols = scores.cols();
  for (int64_t row = 0; row < out.rows(); ++row) {
    const std::vector<bool> kept = kept_groups(top, scores, row);
    std::vector<int64_t> order = ranked(scores, row * cols, cols);
    std::erase_if(order, [&](int64_t index) { return !kept[index % cols / (cols / top.groups)]; });
    for (int64_t rank = 0; rank < top.count; ++rank) {
      out.set_int(row * top.count + rank, order[rank] % cols + 1);
    }
  }
}

void sort_pairs(const Tensor& experts, Tensor& out) {
  for (int64_t pair = 0; pair < experts.size(); ++pair) {
    const int64_t first = (experts.int_at(pair) - 1) * out.cols();
    const int64_t last = first + out.cols() - 1;
    out.set_int(first + out.int_at(last), pair + 1);
    out.set_int(last, out.int_at(last) + 1);
  }
}

void sample(const op::Sample& sample, Operands operands, Tensor& out) {
  const int64_t cols = operands[0].cols();
  for (int64_t row = 0; row < out.rows(); ++row) {
    if (sample.temperature == 0 && operands.size() < 3) {
      out.set_int(row, ranked(operands[0], row * cols, cols)[0] % cols + 1);
      continue;
    }
    Vector x = read(operands[0], row, 0, cols);
    for (int64_t col = 0; col < cols; ++col) {
      if (operands.size() < 3 || at(operands[2], row, col) == 0) continue;
      x[col] = x[col] > 0 ? x[col] / sample.penalty : x[col] * sample.penalty;
    }
    if (sample.temperature != 0) {
      const double peak = std::accumulate(x.begin(), x.end(), -kInfinity,
                                          [](double a, double b) { return std::fmax(a, b); });
      const auto weight_of = [&](double logit) {
        return std::exp((logit - peak) / sample.temperature);
      };
      const double least = least_kept_logit(sample, x, weight_of);
      for (int64_t col = 0; col < cols; ++col) {
        const double weight = weight_of(x[col]);
        const bool is_dropped = x[col] < least || weight < sample.min_p;
        x[col] = is_dropped ? 0 : weight / -std::log(noise(operands[1].int_at(row), col + 1));
      }
    }
    Tensor best(DType::I64, 1, 1);
    argmax(as_row(x), best);
    out.set_int(row, best.int_at(0));
  }
}

void hadamard(const Tensor& x, int64_t size, Tensor& out) {
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t part = 0; part < out.cols() / size; ++part) {
      Vector values = read(x, row, part, size);
      for (int64_t gap = 1; gap < size; gap *= 2) {
        for (int64_t low = 0; low < size; ++low) {
          if ((low & gap) != 0) continue;
          const double difference = values[low] - values[low + gap];
          values[low] += values[low + gap];
          values[low + gap] = difference;
        }
      }
      divide(values, std::sqrt(static_cast<double>(size)));
      write(out, row, part, values);
    }
  }
}

void argmax(const Tensor& x, Tensor& out) {
  int64_t best = 0;
  for (int64_t index = 1; index < x.size(); ++index) {
    if (outranks(x, index, best)) best = index;
  }
  out.set_int(0, best + 1);
}

void causal_conv(Operands operands, Tensor& state, Tensor& out) {
  const int64_t taps = operands[1].rows();
  for (int64_t row = 0; row < out.rows(); ++row) {
    const int64_t first = operands.size() > 3 ? (operands[2].int_at(row) - 1) * taps : 0;
    for (int64_t col = 0; col < out.cols(); ++col) {
      double sum = 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const double value =
            tap + 1 < taps ? at(state, first + tap + 1, col) : at(operands[0], row, col);
        state.set_real((first + tap) * out.cols() + col, value);
        sum += value * at(operands[1], tap, col);
      }
      out.set_real(row * out.cols() + col, sum);
    }
  }
}

void gated_delta(const op::GatedDelta& delta, Operands operands, Tensor& state, Tensor& out) {
  const int64_t key_width = state.cols();
  const int64_t width = out.cols() / delta.heads;
  const Tensor& norm_weight = operands[6];
  for (int64_t row = 0; row < out.rows(); ++row) {
    const int64_t first = operands.size() > 8 ? (operands[7].int_at(row) - 1) * out.cols() : 0;
    for (int64_t head = 0; head < delta.heads; ++head) {
      const int64_t group =
          delta.groups_neighbours ? head / (delta.heads / delta.groups) : head % delta.groups;
      const Vector query = read(operands[0], row, group, key_width);
      const Vector key = read(operands[1], row, group, key_width);
      const Vector value = read(operands[2], row, head, width);
      const Vector gate = read(operands[3], row, head, width);
      const double beta = at(operands[4], row, head);
      const double decay = at(operands[5], row, head);

      Vector y(width);
      for (int64_t i = 0; i < width; ++i) {
        Vector memory = read(state, first + head * width + i, 0, key_width);
        for (double& element : memory) element *= decay;
        add_scaled(memory, beta * (value[i] - dot(memory, key)), key);
        write(state, first + head * width + i, 0, memory);
        y[i] = dot(memory, query) / std::sqrt(static_cast<double>(key_width));
      }
      rms_normalize(y, delta.epsilon);
      for (int64_t i = 0; i < width; ++i) {
        y[i] *= norm_weight.real_at(i) * sigmoid(gate[i]) * (delta.sigmoid_gate ? 1 : gate[i]);
      }
      write(out, row, head, y);
    }
  }
}

}  // namespace logos::reference
