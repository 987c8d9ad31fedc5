#include "codegen/lanes/homes.h"

#include <algorithm>
#include <set>

namespace logos::lanes {
namespace {

using tile::ValueId;

/// In simple operations an element. A tile that costs this much is not computed twice.
constexpr int kCostly = 8;

/// The largest tile that is kept in registers merely to save work.
constexpr int64_t kMostKeptElements = 4096;

struct Usage {
  bool crosses = false;  ///< Some thread reads an element that is not its own.
  bool leads_to_crossing = false;
  bool is_only_stored = true;
  bool forks = false;         ///< Its readers part ways here.
  std::set<ValueId> readers;  ///< The instructions that end up asking for its elements.
};

void list_in_order(const tile::Part& part, const std::vector<ValueId>& block,
                   std::vector<ValueId>& order) {
  for (const ValueId id : block) {
    if (const auto* loop = std::get_if<tile::Loop>(&part[id].op)) {
      order.insert(order.end(), loop->carried.begin(), loop->carried.end());
      list_in_order(part, loop->body, order);
    }
    order.push_back(id);
  }
}

bool is_computed_on_demand(const tile::Instruction& instruction) {
  return instruction.is<tile::Apply, tile::Broadcast, tile::Gather, tile::Transpose, tile::Slice>();
}

bool crosses_threads(const tile::Part& part, const tile::Instruction& reader, size_t operand) {
  if (reader.is<tile::Transpose, tile::Slice, tile::Extract>()) return true;
  if (reader.is<tile::Dot>() && operand < 2) return true;
  return reader.is<tile::Apply, tile::Broadcast, tile::Gather, tile::Dot>() &&
         !same_shape(part[reader.operands[operand]].type, reader.type);
}

std::vector<Usage> find_usage(const tile::Part& part, const std::vector<ValueId>& order) {
  std::vector<Usage> usage(part.values.size());
  for (const ValueId id : std::vector(order.rbegin(), order.rend())) {
    const tile::Instruction& reader = part[id];
    const bool passes_on = is_computed_on_demand(reader);
    const std::set<ValueId> readers = passes_on ? usage[id].readers : std::set{id};
    const auto note = [&](ValueId operand, bool crosses) {
      Usage& used = usage[operand];
      used.crosses |= crosses;
      used.is_only_stored &= reader.is<tile::Store>();
      used.leads_to_crossing |= crosses || (passes_on && usage[id].leads_to_crossing);
      used.forks |= !used.readers.empty() && used.readers != readers;
      used.readers.insert(readers.begin(), readers.end());
    };
    for (size_t operand = 0; operand < reader.operands.size(); ++operand) {
      note(reader.operands[operand], crosses_threads(part, reader, operand));
    }
    if (const auto* loop = std::get_if<tile::Loop>(&reader.op)) {
      for (const ValueId next : loop->next) note(next, false);
    }
  }
  return usage;
}

int own_cost(const tile::Instruction& instruction) {
  using enum tile::Primitive;
  if (!instruction.is<tile::Apply>()) return 0;
  const tile::Primitive primitive = instruction.as<tile::Apply>().primitive;
  const bool is_slow = primitive == Divide || primitive == Sqrt || primitive == Exp ||
                       primitive == Ln || primitive == Sin || primitive == Cos;
  return is_slow ? kCostly : 1;
}

}  // namespace

bool same_shape(const tile::Type& a, const tile::Type& b) {
  return a.rows.size == b.rows.size && a.cols.size == b.cols.size;
}

std::vector<Placement> place_tiles(const tile::Part& part) {
  std::vector<ValueId> order;
  list_in_order(part, part.body, order);
  const std::vector<Usage> usage = find_usage(part, order);

  std::set<int> stored;
  for (const ValueId id : order) {
    if (part[id].is<tile::Store>()) stored.insert(part[id].as<tile::Store>().buffer);
  }

  std::vector<Placement> placements(part.values.size());
  std::vector<int> costs(part.values.size());
  for (const ValueId id : order) {
    const tile::Instruction& instruction = part[id];
    if (instruction.is<tile::Store, tile::Loop>() || instruction.type.is_scalar) continue;
    const tile::Type& type = instruction.type;
    const Usage& used = usage[id];

    // A load from a buffer that the task also writes has to happen where it stands.
    bool is_kept =
        instruction.is<tile::Dot, tile::LoopVariable>() ||
        (instruction.is<tile::Load>() && stored.contains(instruction.as<tile::Load>().buffer));
    bool is_private = is_kept;
    int cost = own_cost(instruction);
    if (is_computed_on_demand(instruction)) {
      for (const ValueId operand : instruction.operands) {
        is_private |= placements[operand].is_private;
        if (same_shape(part[operand].type, type)) cost = std::min(kCostly, cost + costs[operand]);
      }
    }
    is_kept |= cost == kCostly && used.forks && !used.leads_to_crossing &&
               elements_in(type) <= kMostKeptElements;
    const bool is_costly_column = cost == kCostly && type.cols.size == 1 && type.rows.size > 1;

    // A Store can take a Concat's pieces one at a time.
    if (instruction.is<tile::Reduce>() ||
        (instruction.is<tile::Concat>() && !used.is_only_stored) ||
        (used.crosses && (is_private || is_costly_column))) {
      placements[id] = {Home::Shared, false};
    } else if (is_kept) {
      placements[id] = {Home::Registers, true};
    } else {
      placements[id] = {Home::Nowhere, is_private};
      costs[id] = cost;
    }
  }
  return placements;
}

}  // namespace logos::lanes
