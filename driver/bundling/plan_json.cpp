#include "driver/bundling/plan_json.h"

#include <algorithm>
#include <array>

#include "driver/reports/json_writing.h"
#include "ir/indices.h"
#include "runtime/bundles/plan.h"

namespace logos {
namespace {

using namespace json_writing;

bool is_product(const Position& position) {
  return position.scalar != kNone && (position.factor != 1 || !position.others.empty());
}

bool has_products(const Plan& plan, const tile::Module& module) {
  std::vector<Position> positions;
  for (const tile::Launch& launch : module.launches) {
    for (const tile::ArgumentValue& each : launch.arguments) positions.push_back(each.position);
  }
  for (const Node& node : plan.source.nodes) {
    for (const RowUse& use : row_uses(plan.source, node)) {
      positions.insert(positions.end(), {use.first, use.count, use.rows});
    }
    for (const IndexUse& use : index_uses(plan.source, node)) positions.push_back(use.count);
  }
  return std::ranges::any_of(positions, is_product);
}

bool is_given_or_kept(const Buffer& buffer) {
  return buffer.role == Role::Input || buffer.role == Role::State;
}

/// Whether a count of rows and a fixed width cannot describe some input, state or result.
bool needs_shapes(const Plan& plan) {
  const auto needs_shape = [&](NodeId id) {
    const TensorType& type = plan.graph[id].type;
    return type.rank() != 2 || !type.from_end(1).is_fixed();
  };
  return std::ranges::any_of(plan.graph.results, needs_shape, &Result::node) ||
         std::ranges::any_of(plan.buffers, [&](const Buffer& buffer) {
           return is_given_or_kept(buffer) && needs_shape(buffer.node);
         });
}

/// A plan has the least version whose readers understand it.
int version_of(const Plan& plan, const tile::Module& module) {
  const auto has_start = [](const Node& node) {
    return node.is<op::State>() && !node.as<op::State>().start.empty();
  };
  if (needs_shapes(plan) || has_products(plan, module) ||
      std::ranges::any_of(plan.graph.nodes, has_start))
    return kFirstVersionWithShapes;
  const bool has_host_indices = std::ranges::any_of(plan.buffers, [](const Buffer& buffer) {
    return buffer.layout.dtype == DType::I32 || buffer.layout.counts_from_zero;
  });
  return has_host_indices ? 2 : 1;
}

/// Describes a compiled plan to a launcher that has no compiler.
class PlanWriter {
 public:
  explicit PlanWriter(const PlanFile& file)
      : file_(file),
        plan_(file.compiled.plan),
        module_(file.compiled.module),
        version_(version_of(plan_, module_)) {}

  Json whole() const {
    Json json{{"format", kPlanFormat}, {"version", version_}, {"target", file_.options.target}};
    if (const auto& model = file_.model) {
      json["model"] = {
          {"context", model->context}, {"block", model->block}, {"vocabulary", model->vocabulary}};
      if (!model->many_rows_plan.empty()) json["model"]["many_rows_plan"] = model->many_rows_plan;
    }
    json["files"] = list_of(file_.code.files, [](const GeneratedFile& each) { return each.name; });
    const auto checksum = [](const auto& each) {
      return Json{{"file", each.first}, {"crc32", each.second}};
    };
    if (const auto& earlier = file_.earlier_checksums; !earlier.empty()) {
      json["earlier_files"] = list_of(earlier, [](const auto& each) { return each.first; });
      json["earlier_checksums"] = list_of(earlier, checksum);
    }
    if (!file_.processor_features.empty()) json["processor"]["features"] = file_.processor_features;
    json["checksums"] = list_of(file_.checksums, checksum);
    json["scalars"] = list_of(plan_.graph.scalars, [](const Scalar& scalar) {
      return Json{{"name", scalar.name}, {"min", scalar.min}, {"max", scalar.max}};
    });
    json["buffers"] = Json::array();
    for (BufferId id = 0; id < std::ssize(plan_.buffers); ++id)
      json["buffers"].push_back(buffer(id));
    json["slots"] = plan_.slot_bytes;
    json["results"] =
        list_of(plan_.graph.results, [&](const Result& each) { return result(each); });
    json["kernels"] = Json::array();
    for (size_t id = 0; id < module_.kernels.size(); ++id) json["kernels"].push_back(kernel(id));
    json["launches"] =
        list_of(module_.launches, [&](const tile::Launch& each) { return launch(each); });
    json["row_bounds"] = row_bounds();
    json["index_bounds"] = index_bounds();
    return json;
  }

 private:
  /// One for each distinct range that depends on a scalar.
  Json row_bounds() const {
    Json bounds = Json::array();
    std::vector<std::array<Position, 3>> seen;
    for (const Node& node : plan_.source.nodes) {
      for (const RowUse& use : row_uses(plan_.source, node)) {
        const std::array range{use.first, use.count, use.rows};
        if (std::ranges::count(range, kNone, &Position::scalar) == std::ssize(range)) continue;
        if (std::ranges::find(seen, range) != seen.end()) continue;
        seen.push_back(range);
        const std::string& name = plan_.source[use.table].name;
        bounds.push_back({{"tensor", name.empty() ? "a tensor" : name},
                          {"first", value({use.first})},
                          {"count", value({use.count})},
                          {"rows", value({use.rows})}});
      }
    }
    return bounds;
  }

  /// The buffer of the input that a node of the source is, in any shape; or else kNone.
  BufferId input_buffer(NodeId id) const {
    const Graph& source = plan_.source;
    id = before_reshapes(source, id);
    if (!source[id].is<op::Input>()) return kNone;
    const auto found = std::ranges::find_if(plan_.buffers, [&](const Buffer& buffer) {
      return buffer.role == Role::Input &&
             plan_.graph[buffer.node].as<op::Input>().slot == source[id].as<op::Input>().slot;
    });
    return found == plan_.buffers.end() ? kNone
                                        : static_cast<BufferId>(found - plan_.buffers.begin());
  }

  /// A list of pages has none: the pages that a query does not reach may be anything.
  Json index_bounds() const {
    Json bounds = Json::array();
    for (const Node& node : plan_.source.nodes) {
      for (const IndexUse& use : index_uses(plan_.source, node)) {
        const BufferId id = input_buffer(node.operands[use.operand]);
        if (id == kNone || use.are_pages) continue;
        const Json bound{{"buffer", id}, {"count", value({use.count})}};
        if (std::find(bounds.begin(), bounds.end(), bound) == bounds.end()) bounds.push_back(bound);
      }
    }
    return bounds;
  }

  Json value(const tile::ArgumentValue& argument) const {
    const Position& position = argument.position;
    if (position.scalar == kNone) return argument.value({});
    const auto name = [&](ScalarId id) { return plan_.graph.scalars[id].name; };
    Json json{{"scalar", name(position.scalar)}};
    if (!position.others.empty()) json["times"] = list_of(position.others, name);
    if (position.factor != 1) json["factor"] = position.factor;
    json["offset"] = position.offset;
    json["divisor"] = argument.divisor;
    return json;
  }

  Json shape(const TensorType& type) const {
    return list_of(type.shape, [&](const Extent& extent) {
      Json axis{{"size", extent.size}};
      if (!extent.is_fixed()) axis["scalar"] = plan_.graph.scalars[extent.scalar].name;
      if (!extent.name.empty()) axis["name"] = extent.name;
      return axis;
    });
  }

  Json buffer(BufferId id) const {
    const Buffer& buffer = plan_.buffers[id];
    const Layout& layout = buffer.layout;
    Json json{{"name", buffer.node == kNone ? "" : name_of_node(plan_.graph[buffer.node])},
              {"role", kRoleNames.at(static_cast<size_t>(buffer.role))},
              {"written", buffer.written},
              {"bytes", layout.bytes()},
              {"layout",
               {{"dtype", name_of(layout.dtype)},
                {"rows", layout.rows},
                {"cols", layout.cols},
                {"row_stride", layout.row_stride},
                {"counts_from", layout.counts_from_zero ? 0 : 1},
                {"panel_width", layout.panel_width},
                {"transposed", buffer.transposed}}}};
    if (buffer.role == Role::Input) {
      json["rows"] = value({plan_.graph[buffer.node].type.actual_rows()});
    }
    if (version_ >= kFirstVersionWithShapes && is_given_or_kept(buffer)) {
      json["shape"] = shape(plan_.graph[buffer.node].type);
    }
    if (buffer.slot != kNone) json["slot"] = buffer.slot;
    if (const auto data = file_.constant_offsets.find(id); data != file_.constant_offsets.end()) {
      json["data"] = {{"file", file_.constants_file}, {"offset", data->second}};
    }
    return json;
  }

  static std::string name_of_node(const Node& node) {
    const bool is_weight = node.is<op::Constant>() && !node.as<op::Constant>().weight_name.empty();
    return is_weight ? node.as<op::Constant>().weight_name : node.name;
  }

  Json result(const Result& result) const {
    const TensorType& type = plan_.graph[result.node].type;
    Json json{{"name", result.name},
              {"buffer", plan_.buffer_of[result.node]},
              {"rows", value({type.actual_rows()})},
              {"cols", type.cols()}};
    if (version_ >= kFirstVersionWithShapes) json["shape"] = shape(type);
    return json;
  }

  Json kernel(size_t id) const {
    const tile::Kernel& kernel = module_.kernels[id];
    Json facts = Json::object();
    for (const auto& [name, fact] : file_.code.facts.at(id)) {
      facts[name] = std::visit([](const auto& each) { return Json(each); }, fact);
    }
    const auto parameter = [](const tile::BufferParameter& each) {
      return Json{{"name", each.name}, {"written", each.written}};
    };
    return {{"name", kernel.name},           {"classes", kernel.classes},
            {"sentences", kernel.sentences}, {"buffers", list_of(kernel.buffers, parameter)},
            {"arguments", kernel.arguments}, {"facts", facts}};
  }

  Json launch(const tile::Launch& launch) const {
    const tile::Kernel& kernel = module_.kernels[launch.kernel];
    const auto grid = [&](const tile::Part& part) {
      return Json{{"skeleton", name_of(part.skeleton)},
                  {"rows", value(launch.arguments[part.grid_rows])},
                  {"cols", value(launch.arguments[part.grid_cols])}};
    };
    const auto argument = [&](const tile::ArgumentValue& each) { return value(each); };
    return {{"kernel", kernel.name},
            {"buffers", launch.buffers},
            {"arguments", list_of(launch.arguments, argument)},
            {"grids", list_of(kernel.parts, grid)}};
  }

  const PlanFile& file_;
  const Plan& plan_;
  const tile::Module& module_;
  int version_;
};

}  // namespace

std::string to_json(const PlanFile& file) { return spell(PlanWriter(file).whole()); }

}  // namespace logos
