#include "driver/transforms/numerics.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "fusion/buffers.h"
#include "ir/formats.h"
#include "ir/limits.h"
#include "ir/masks.h"

namespace logos {
namespace {

/// One of the options, as it applies to one tensor.
struct Request {
  std::string_view option;
  DType format;
  int* count;
};

bool is_narrow(const Graph& graph, NodeId id) { return format_of(graph, id) != DType::F32; }

/// Products of Ints are exact, and those of constants are done once, in float64.
bool is_real_product(const Graph& graph, const std::vector<bool>& is_constant, NodeId id) {
  return graph[id].is<op::Matmul>() && graph[id].type.kind == Kind::Real && !is_constant[id];
}

DType weight_format(const Graph& graph, const std::vector<bool>& is_constant, const Node& product) {
  const NodeId weight = product.operands[1];
  return is_constant[weight] ? constant_type(graph, weight) : format_of(graph, weight);
}

/// Whether a product's weight is stored in blocks that run along the product's depth.
bool has_block_weight(const Graph& graph, const std::vector<bool>& is_constant,
                      const Node& product) {
  return block_format(weight_format(graph, is_constant, product)) != nullptr &&
         product.as<op::Matmul>().out_by_in;
}

/// The matrix multiplications that score a mixture's experts.
std::set<NodeId> routers_of(const Graph& graph) {
  std::vector<bool> decides(graph.nodes.size());
  std::set<NodeId> routers;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (const NodeId experts = experts_of(node); experts != kNone) decides[experts] = true;
    if (!decides[id]) continue;
    if (node.is<op::Matmul>()) routers.insert(id);
    if (node.is<op::Matmul, op::Contract, op::Attention>() || node.is_recurrent()) continue;
    for (const NodeId operand : node.operands) decides[operand] = true;
  }
  return routers;
}

/// The matrix multiplications whose weights `--weights` rounds. A router's is small, and an error
/// in it would change which experts run.
std::set<NodeId> products_to_round(const Graph& graph, DType format) {
  const std::vector<bool> is_constant = load_time_nodes(graph);
  const std::set<NodeId> routers = routers_of(graph);
  std::set<NodeId> products;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_real_product(graph, is_constant, id) || routers.contains(id)) continue;
    const NodeId weight = graph[id].operands[1];
    if (is_constant[weight] && !is_narrow(graph, weight) && constant_type(graph, weight) != format)
      products.insert(id);
  }
  return products;
}

/// A block format's blocks must run along the terms that are summed. So an in by out weight is
/// transposed at loading, each head's or expert's matrix by itself.
Graph with_weights_out_by_in(const Graph& graph, const std::set<NodeId>& products) {
  Graph out{graph.scalars, {}, graph.results, graph.updates};
  std::vector<NodeId> new_id;
  std::map<std::pair<NodeId, int64_t>, NodeId> transposes;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = new_id[operand];
    if (products.contains(id) && !node.as<op::Matmul>().out_by_in) {
      const auto [k, n, blocks] = matmul_shape(graph, graph[id]);
      const auto [entry, is_new] = transposes.try_emplace({node.operands[1], k});
      if (is_new) {
        const Node& weight = graph[graph[id].operands[1]];
        const op::Index row{{{.axis = 0, .factor = k, .divisor = n}, {.axis = 1}}};
        const op::Index column{{{.axis = 0, .modulus = n}}};
        op::View view{op::View::Form::Transpose, {row, column}};
        view.map.erase(view.map.begin(), view.map.end() - weight.type.rank());
        entry->second = out.add(
            {view, {node.operands[1]}, {weight.type.kind, blocks * n, k}, node.span, weight.name});
      }
      node.operands[1] = entry->second;
      std::get<op::Matmul>(node.op).out_by_in = true;
    }
    new_id.push_back(out.add(std::move(node)));
  }
  out.renumber_ends(new_id);
  return out;
}

/// Decides which operands are read through a Quantize and which tables are narrow, and then copies
/// the graph with those changes.
class Rounder {
 public:
  explicit Rounder(const Graph& graph)
      : graph_(graph), is_constant_(load_time_nodes(graph)), readers_(readers_of(graph)) {}

  void round_weights(const Request& request) {
    for (const NodeId id : products_to_round(graph_, request.format)) {
      const NodeId weight = graph_[id].operands[1];
      round_operand(id, 1, request);
      // An embedding that is tied to the head stays one table.
      for (const NodeId reader : readers_[weight]) {
        if (graph_[reader].is<op::Gather>()) round_operand(reader, 0, request);
      }
    }
  }

  void round_activations(const Request& request, bool only_for_block_weights) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_real_product(graph_, is_constant_, id)) continue;
      if (only_for_block_weights && !has_block_weight(graph_, is_constant_, graph_[id])) continue;
      if (!is_narrow(graph_, graph_[id].operands[0])) round_operand(id, 0, request);
    }
  }

  /// Gives a product's left side the format of its weights, and queries that of their keys.
  void match_formats(std::span<const DType> formats, int& count) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      const bool attends = node.is<op::Attention>() && !is_constant_[id];
      if (!(attends || is_real_product(graph_, is_constant_, id)) ||
          node.type.rows() <= kMostStreamedRows || is_narrow(graph_, node.operands[0]) ||
          (attends && goes_row_by_row(graph_, node))) {
        continue;
      }
      const DType format = attends ? format_of(graph_, behind_views(node.operands[1]))
                                   : weight_format(graph_, is_constant_, node);
      if (std::ranges::count(formats, format) != 0)
        round_operand(id, 0, {"--fast", format, &count});
    }
  }

  void round_cache(const Request& request) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!graph_[id].is<op::Attention>() || is_constant_[id]) continue;
      for (const size_t place : {1, 2}) {
        const NodeId read = graph_[id].operands[place];
        const NodeId table = first_version(behind_views(read));
        if (is_narrow(graph_, table)) continue;
        if (is_cache(table)) {
          narrow_table(table, id, request);
        } else {
          round_operand(id, place, request);
        }
      }
    }
  }

  Graph rounded_graph() const {
    Graph out{graph_.scalars, {}, graph_.results, graph_.updates};
    std::vector<NodeId> new_id(graph_.nodes.size(), kNone);
    std::map<std::pair<NodeId, DType>, NodeId> shared;
    const auto quantized = [&](NodeId source, DType format, const Span& reader) {
      const auto [entry, is_new] = shared.try_emplace({source, format});
      if (!is_new) return entry->second;
      // The sentence that computes a value is the one whose kernel rounds it.
      const Node& value = graph_[source];
      const TensorType type = with_kind(value.type, Kind::Real);
      return entry->second = out.add({op::Quantize{format},
                                      {new_id[source]},
                                      type,
                                      value.is_leaf() ? reader : value.span,
                                      value.is_leaf() ? "" : value.name});
    };

    for (NodeId id = 0; id < graph_.size(); ++id) {
      Node node = graph_[id];
      for (size_t place = 0; place < node.operands.size(); ++place) {
        NodeId& operand = node.operands[place];
        const auto format = operand_formats_.find({id, place});
        operand = format == operand_formats_.end() ? new_id[operand]
                                                   : quantized(operand, format->second, node.span);
      }
      if (const auto format = leaf_formats_.find(id); format != leaf_formats_.end()) {
        (node.is<op::State>() ? std::get<op::State>(node.op).format
                              : std::get<op::Input>(node.op).dtype) = format->second;
      }
      new_id[id] = out.add(std::move(node));
    }
    out.renumber_ends(new_id);
    return out;
  }

 private:
  NodeId behind_views(NodeId id) const {
    while (graph_[id].is<op::Gather>() || is_view(graph_[id], op::View::Form::Slice) ||
           is_view(graph_[id], op::View::Form::Rows))
      id = graph_[id].operands[0];
    return id;
  }

  NodeId first_version(NodeId id) const {
    while (graph_[id].is<op::SetRows>()) id = graph_[id].operands[0];
    return id;
  }

  /// The nodes that overwrite a table or any later version of it.
  std::vector<NodeId> writers_of(NodeId table) const {
    std::vector<NodeId> writers;
    for (std::vector<NodeId> versions{table}; !versions.empty();) {
      const NodeId version = versions.back();
      versions.pop_back();
      for (const NodeId reader : readers_[version]) {
        if (overwritten_by(graph_[reader]) != version) continue;
        writers.push_back(reader);
        if (graph_[reader].is<op::SetRows>()) versions.push_back(reader);
      }
    }
    return writers;
  }

  bool is_only_attended_to(NodeId id) const {
    return std::ranges::all_of(readers_[id], [&](NodeId reader) {
      const Node& node = graph_[reader];
      if (behind_views(reader) != reader) return is_only_attended_to(reader);
      return node.is<op::Attention>() && node.operands[0] != id;
    });
  }

  /// A recurrent op's state is never narrow, nor is an input that has other uses.
  bool is_cache(NodeId table) const {
    const std::vector<NodeId> writers = writers_of(table);
    if (writers.empty()) {
      return graph_[table].is<op::State>() ||
             (graph_[table].is<op::Input>() && is_only_attended_to(table));
    }
    return std::ranges::all_of(writers, [&](NodeId id) { return graph_[id].is<op::SetRows>(); });
  }

  void narrow_table(NodeId table, NodeId attention, const Request& request) {
    note(table, attention, request);
    const bool is_given = graph_[table].is<op::State, op::Input>();
    if (is_given) leaf_formats_[table] = request.format;
    for (const NodeId writer : writers_of(table)) {
      const std::vector<NodeId>& operands = graph_[writer].operands;
      if (!is_given && operands[0] == table) operand_formats_[{writer, 0}] = request.format;
      if (format_of(graph_, operands[1]) != request.format) {
        operand_formats_[{writer, 1}] = request.format;
      }
    }
  }

  void round_operand(NodeId reader, size_t place, const Request& request) {
    note(graph_[reader].operands[place], reader, request);
    operand_formats_[{reader, place}] = request.format;
  }

  void note(NodeId id, NodeId reader, const Request& request) {
    const BlockFormat* blocks = block_format(request.format);
    if (const int64_t cols = graph_[id].type.cols();
        blocks != nullptr && cols % blocks->size != 0) {
      const bool is_turned = is_view(graph_[id], op::View::Form::Transpose);
      refuse(request, id, reader,
             fmt::format("its {} {} are not whole blocks of {}", cols,
                         is_turned && is_constant_[id] ? "inputs" : "columns", blocks->size));
    }
    if (counted_.insert(id).second) ++*request.count;
  }

  std::string mention(NodeId id) const {
    NodeId source = id;
    while (is_constant_[source] && !graph_[source].is_leaf()) source = graph_[source].operands[0];
    const auto* constant = std::get_if<op::Constant>(&graph_[source].op);
    if (constant != nullptr && !constant->weight_name.empty()) {
      return fmt::format("the weight \"{}\"", constant->weight_name);
    }
    return graph_[id].name.empty() ? "this operand" : '`' + graph_[id].name + '`';
  }

  [[noreturn]] void refuse(const Request& request, NodeId id, NodeId reader,
                           std::string_view reason) const {
    throw Error({.code = "E0903",
                 .span = graph_[reader].span,
                 .headline = fmt::format("{} cannot round {} to {}: {}", request.option,
                                         mention(id), name_of(request.format), reason),
                 .help = "f16 and bf16 suit any tensor"});
  }

  const Graph& graph_;
  std::vector<bool> is_constant_;
  std::vector<std::vector<NodeId>> readers_;
  std::map<std::pair<NodeId, size_t>, DType> operand_formats_;
  std::map<NodeId, DType> leaf_formats_;
  std::set<NodeId> counted_;
};

}  // namespace

Graph with_numerics(const Graph& graph, const Numerics& numerics, RoundingCounts& counts) {
  // Each step sees what the one before it rounded: `fast` follows the weights' new format.
  Graph result = graph;
  const auto step = [&](const auto& decide) {
    Rounder rounder(result);
    decide(rounder);
    result = rounder.rounded_graph();
  };
  if (numerics.weights) {
    if (block_format(*numerics.weights) != nullptr)
      result = with_weights_out_by_in(graph, products_to_round(graph, *numerics.weights));
    step([&](Rounder& rounder) {
      rounder.round_weights({"--weights", *numerics.weights, &counts.weights});
    });
  }
  if (numerics.cache || numerics.fast) {
    step([&](Rounder& rounder) {
      rounder.round_cache(numerics.cache ? Request{"--cache", *numerics.cache, &counts.cache}
                                         : Request{"--fast", DType::F16, &counts.fast});
    });
  }
  if (numerics.activations || numerics.fast) {
    step([&](Rounder& rounder) {
      rounder.round_activations(
          numerics.activations
              ? Request{"--activations", *numerics.activations, &counts.activations}
              : Request{"--fast", DType::Q8_0, &counts.fast},
          /*only_for_block_weights=*/!numerics.activations);
      if (!numerics.activations) rounder.match_formats(numerics.matched_formats, counts.fast);
    });
  }
  return result;
}

std::vector<Diagnostic> idle_options(const Numerics& numerics, const RoundingCounts& counts) {
  std::vector<Diagnostic> warnings;
  const auto check = [&](bool is_given, int count, std::string_view option, const char* help) {
    if (!is_given || count != 0) return;
    warnings.push_back({"W0003", {}, fmt::format("{} finds nothing to round", option), {}, help});
  };
  check(numerics.weights.has_value(), counts.weights, "--weights",
        "it rounds a product's weight that is known at loading and is not yet in that format; "
        "a declared tensor is an input");
  check(numerics.activations.has_value(), counts.activations, "--activations",
        "it rounds a product's left side, unless the program does");
  check(numerics.cache.has_value(), counts.cache, "--cache",
        "it rounds the keys and values of attention, unless the program does");
  check(numerics.fast && !(numerics.activations && numerics.cache), counts.fast, "--fast",
        "it rounds the keys and values of attention, and what is multiplied by quantized weights");
  return warnings;
}

void apply_numerics(const Numerics& numerics, Environment& environment) {
  if (!numerics.asks_for_any()) return;
  const auto counts = std::make_shared<RoundingCounts>();
  environment.rewrite = [=](const Graph& graph) { return with_numerics(graph, numerics, *counts); };
  environment.on_end = [=, warn = environment.warn] {
    for (const Diagnostic& warning : idle_options(numerics, *counts)) warn(warning);
  };
}

bool widens_block_weights(const Graph& graph) {
  const std::vector<bool> is_constant = load_time_nodes(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_real_product(graph, is_constant, id) && !is_narrow(graph, graph[id].operands[0]) &&
        has_block_weight(graph, is_constant, graph[id])) {
      return true;
    }
  }
  return false;
}

}  // namespace logos
