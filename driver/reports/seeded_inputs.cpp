#include "driver/reports/seeded_inputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/indices.h"

namespace logos {
namespace {

using Names = std::set<std::string>;

constexpr int kScalarDraws = 64;
constexpr int64_t kLargestPlainInt = 9;

/// What a value's readers ask of it.
struct Wish {
  int64_t last_index = 0;  ///< If not 0, it names rows from 1 to this.
  bool is_fraction = false;
  bool is_negative = false;
  double scale = 1;

  void add(const Wish& other) {
    if (last_index == 0 || (other.last_index != 0 && other.last_index < last_index)) {
      last_index = other.last_index;
    }
    is_fraction = is_fraction || other.is_fraction;
    is_negative = is_negative || other.is_negative;
    scale = std::min(scale, other.scale);
  }
};

Wish summed_over(int64_t depth) { return {.scale = 1 / std::sqrt(static_cast<double>(depth))}; }

Wish map_wish(Pointwise function, size_t operand, const Wish& result) {
  // A decay, exp(rate softplus(x)), is a fraction if its rate is negative.
  if (function == Pointwise::Exp) return {.is_negative = result.is_fraction};
  if (function == Pointwise::Multiply) return {.is_negative = result.is_negative};
  const bool takes_positive =
      function == Pointwise::Ln || function == Pointwise::Sqrt || function == Pointwise::Power;
  return {.is_fraction = operand == 0 ? takes_positive : function == Pointwise::Divide};
}

Wish wish_for(const Graph& graph, NodeId id, size_t operand, const std::vector<Wish>& wishes,
              std::span<const int64_t> scalars) {
  const Node& node = graph[id];
  for (const IndexUse& use : index_uses(graph, node)) {
    if (use.operand == operand) return {use.count.value(scalars)};
  }
  const Overloaded cases{
      [&](const op::Map& map) {
        // A row number that is computed is likeliest to exist if its terms are all 1.
        return wishes[id].last_index != 0 ? Wish{1} : map_wish(map.function, operand, wishes[id]);
      },
      [&](const op::Matmul&) {
        return operand == 1 ? summed_over(matmul_shape(graph, node).k) : Wish{};
      },
      [&](const op::Attention& attention) {
        // No later than the first query, so that every row sees a key.
        const bool is_start = node.operands[operand] == optional_operands(node).row_starts;
        return is_start ? Wish{attention.first_query.value(scalars) + 1} : Wish{};
      },
      [&](const op::GatedDelta& delta) {
        // Short keys, and a beta and a decay below 1, keep the recurrence from growing.
        if (operand == 1) return summed_over(graph[node.operands[1]].type.cols() / delta.groups);
        return Wish{.is_fraction = operand == 4 || operand == 5};
      },
      [&](const auto&) {
        return node.traits().only_moves || node.traits().is_a_store ? wishes[id] : Wish{};
      }};
  return std::visit(cases, node.op);
}

std::vector<Wish> wishes_of(const Graph& graph, std::span<const int64_t> scalars) {
  std::vector<Wish> wishes(graph.nodes.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    for (size_t operand = 0; operand < graph[id].operands.size(); ++operand) {
      wishes[graph[id].operands[operand]].add(wish_for(graph, id, operand, wishes, scalars));
    }
  }
  return wishes;
}

int64_t draw_between(int64_t least, int64_t most, Random& random) {
  return std::uniform_int_distribution(least, most)(random);
}

Tensor draw(const TensorType& type, std::span<const int64_t> scalars, const Wish& wish,
            Random& random) {
  Tensor tensor = zeros_of(type, scalars);
  std::normal_distribution normal(0.0, wish.scale);
  std::uniform_real_distribution fraction(0.1, 1.0);
  const int64_t least = wish.last_index != 0 || wish.is_fraction ? 1 : -kLargestPlainInt;
  const int64_t most = wish.last_index != 0 ? wish.last_index : kLargestPlainInt;
  for (int64_t index = 0; index < tensor.size(); ++index) {
    if (type.kind == Kind::Int) {
      tensor.set_int(index, draw_between(least, most, random));
    } else {
      tensor.set_real(index, wish.is_fraction   ? fraction(random)
                             : wish.is_negative ? -fraction(random)
                                                : normal(random));
    }
  }
  return tensor;
}

bool is_open_input(const Node& node, const Names& unbound) {
  return node.is<op::Input>() && unbound.contains(node.name);
}

/// Whether the scalars keep every position in range. The inputs stand in by their shapes alone.
bool scalars_fit(const Graph& graph, Bindings bindings, const Names& unbound) {
  for (const Node& node : graph.nodes) {
    if (!is_open_input(node, unbound)) continue;
    const Tensor zeros = zeros_of(node.type, bindings.scalars);
    bindings.inputs[node.as<op::Input>().slot] =
        node.type.kind == Kind::Int ? zeros.plus(1) : zeros;
  }
  try {
    check_bindings(graph, bindings);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Each scalar in turn moves to a drawn value that the others allow, sizes before positions.
void draw_scalars(const Graph& graph, Bindings& bindings, const Names& unbound, bool largest,
                  Random& random) {
  std::vector<bool> is_size(graph.scalars.size());
  for (const Node& node : graph.nodes) {
    for (const Extent& extent : node.type.shape) {
      if (!extent.is_fixed()) is_size[extent.scalar] = true;
    }
  }
  for (const bool sizes : {true, false}) {
    for (size_t id = 0; id < graph.scalars.size(); ++id) {
      const Scalar& scalar = graph.scalars[id];
      const int64_t start = bindings.scalars[id];
      // One that is not at its least was set by the user.
      if (is_size[id] != sizes || start != scalar.min) continue;
      int64_t most = scalar.max;
      for (int attempt = 0; attempt < kScalarDraws; ++attempt) {
        const int64_t value = sizes && largest ? most : draw_between(start, most, random);
        bindings.scalars[id] = value;
        if (scalars_fit(graph, bindings, unbound)) break;
        bindings.scalars[id] = start;
        most = std::midpoint(start, value);
      }
    }
  }
}

}  // namespace

Tensor seeded_tensor(const TensorType& type, Random& random) {
  return draw(type, {}, {.last_index = 1}, random);
}

Environment InputSeeder::filling(Environment environment) {
  environment.fill = [this](const std::string& name, const TensorType& type) {
    unbound_.insert(name);
    return seeded_tensor(type, random_);
  };
  return environment;
}

Bindings InputSeeder::bindings_for(const Trace& trace, bool largest) {
  const Graph& graph = trace.graph;
  Bindings bindings = trace.bindings;
  draw_scalars(graph, bindings, unbound_, largest, random_);
  const std::vector<Wish> wishes = wishes_of(graph, bindings.scalars);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!is_open_input(node, unbound_)) continue;
    bindings.inputs[node.as<op::Input>().slot] =
        draw(node.type, bindings.scalars, wishes[id], random_);
  }
  return bindings;
}

std::vector<int64_t> seeded_tokens(int64_t count, int64_t vocabulary, Random& random) {
  std::vector<int64_t> tokens(count);
  for (int64_t& token : tokens) token = draw_between(0, vocabulary - 1, random);
  return tokens;
}

}  // namespace logos
