#include "codegen/lanes/lower.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "codegen/lanes/blocks.h"
#include "codegen/lanes/prefetch.h"
#include "codegen/lanes/product.h"
#include "codegen/lanes/shared_memory.h"
#include "ir/formats.h"

namespace logos::lanes {
namespace {

using tile::Direction;
using tile::ValueId;

constexpr int64_t kMostThreads = 256;

/// The least shared memory that a product is asked to make do with.
constexpr int64_t kLeastWorkspace = 5 << 10;

class PartLowering {
 public:
  /// `task` counts from the part's first.
  PartLowering(Builder& builder, const tile::Kernel& kernel, const tile::Part& part, Value task,
               const Hardware& hardware, int64_t workspace_bytes)
      : builder_(builder),
        kernel_(kernel),
        part_(part),
        tiles_(builder, kernel, part),
        task_(task),
        hardware_(hardware),
        workspace_bytes_(workspace_bytes) {}

  void lower() {
    if (hardware_.has_prefetch)
      prefetch_loads(tiles_, task_, [&](ValueId id) { return scalar(id); });
    if (builder_.program().starts_early) builder_.perform({AwaitLaunches{}});
    lower(part_.body);
  }

 private:
  void lower(const std::vector<ValueId>& block) {
    for (const ValueId id : block) {
      const tile::Instruction& instruction = part_[id];
      if (instruction.is<tile::Loop>()) {
        lower_loop(instruction);
      } else if (instruction.is<tile::Store>()) {
        lower_store(instruction);
      } else if (instruction.type.is_scalar) {
        tiles_.scalar(id) = scalar(id);
      } else if (instruction.is<tile::Dot>()) {
        lower_dot({tiles_, id, workspace_bytes_}, hardware_);
      } else if (instruction.is<tile::Reduce>()) {
        lower_reduce(id);
      } else if (instruction.is<tile::Concat>()) {
        if (tiles_.placement(id).home == Home::Shared) lower_concat(id);
      } else if (const Home home = tiles_.placement(id).home; home != Home::Nowhere) {
        const char* verb = home == Home::Shared ? "Share" : "Keep";
        tiles_.keep(id, "tile", fmt::format("{} a {} tile.", verb, shape_of(instruction.type)),
                    tiles_.elements_of(id));
      }
    }
  }

  Value scalar(ValueId id) {
    const tile::Instruction& instruction = part_[id];
    return std::visit(
        Overloaded{
            [&](const tile::Constant& constant) {
              const Type type = tiles_.type_of(id);
              return type == Type::Real ? builder_.real(static_cast<float>(constant.real))
                                        : builder_.constant(type, constant.integer);
            },
            [&](const tile::Argument& argument) { return builder_.argument(argument.index); },
            [&](const tile::TaskIndex& index) {
              const bool is_row = index.direction == Direction::Rows;
              const Value rows = builder_.convert(builder_.argument(part_.grid_rows), Type::Index);
              const Value place =
                  builder_.apply(is_row ? Primitive::Remainder : Primitive::Divide, {task_, rows});
              return builder_.convert(builder_.named(place, is_row ? "task_row" : "task_col"),
                                      Type::Int);
            },
            [&](const tile::Apply& apply) {
              std::vector<Value> operands;
              operands.reserve(instruction.operands.size());
              for (const ValueId input : instruction.operands) {
                operands.push_back(tiles_.scalar(input));
              }
              return builder_.apply(apply.primitive, std::move(operands));
            },
            [&](const tile::Load& load) {
              const Offset first{builder_.index(0)};
              return builder_.read(load.buffer,
                                   tiles_.address(instruction, load.buffer, {first, first}));
            },
            [](const auto&) -> Value { throw std::logic_error("this op gives no scalar"); },
        },
        instruction.op);
  }

  /// Calls `take` with each element of a tile, at its place in the whole. A Concat that is not
  /// yet kept is gone through piece by piece.
  void for_pieces(ValueId id, const std::function<void(const Element&, Value, Value)>& take) {
    const bool is_kept = tiles_.storage(id).array != kNone;
    const auto* concat = is_kept ? nullptr : std::get_if<tile::Concat>(&part_[id].op);
    const Direction direction = concat != nullptr ? concat->direction : Direction::Cols;
    int64_t start = 0;
    for (const ValueId piece : concat != nullptr ? part_[id].operands : std::vector{id}) {
      const tile::Type& type = part_[piece].type;
      const auto visit = [&](const Element& at, const Coordinate& row, const Coordinate& col) {
        const Value value = tiles_.element(piece, at);
        take(moved(builder_, at, direction, start), value, builder_.both(row.exists, col.exists));
      };
      tiles_.sweep(type, tiles_.unroll_for(piece), visit);
      start += direction == Direction::Rows ? type.rows.size : type.cols.size;
    }
  }

  void lower_store(const tile::Instruction& store) {
    const int buffer = store.as<tile::Store>().buffer;
    const ValueId source = store.operands[2];
    const std::string purpose =
        fmt::format("Store {} in {}.", shape_of(part_[source].type), kernel_.buffers[buffer].name);
    if (builder_.program().arrays[buffer].has_blocks()) return store_blocks(store, purpose);
    builder_.section(purpose, [&] {
      for_pieces(source, [&](const Element& at, Value value, Value exists) {
        builder_.write(buffer, tiles_.address(store, buffer, at), value, exists);
      });
    });
  }

  void store_blocks(const tile::Instruction& store, const std::string& purpose) {
    const int buffer = store.as<tile::Store>().buffer;
    const ValueId source = store.operands[2];
    // A block may reach from one piece of a Concat into the next.
    const Storage before = tiles_.storage(source);
    if (part_[source].is<tile::Concat>() && before.array == kNone) lower_concat(source);

    BlockBuffer blocks(builder_, buffer, kernel_.buffers[buffer].layout);
    const Cover cover = tiles_.cover(part_[source].type);
    const Unroll unroll = tiles_.unroll_for(source);
    const auto store_row = [&](const Coordinate& row) {
      const Element start = tiles_.in_buffer(store, buffer, {row.index, {builder_.index(0)}});
      const auto value_at = [&](const Coordinate& col) {
        const Value slot = builder_.add(builder_.times(row.slot, cover.cols.slots()), col.slot);
        return tiles_.element(source, {row.index, col.index, slot});
      };
      for_steps(builder_, cover.cols, unroll == Unroll::Fully ? cover.cols.steps() : 1,
                [&](Value step) {
                  blocks.encode(cover.cols, step, value_at, start.row, row.exists, start.col.base);
                });
    };
    builder_.section(purpose, [&] { for_each(builder_, cover.rows, unroll, store_row); });
    tiles_.storage(source) = before;
  }

  void lower_concat(ValueId id) {
    const tile::Type& type = part_[id].type;
    const Storage whole = tiles_.allocate(id, Home::Shared, "joined");
    builder_.section(fmt::format("Join the pieces of a {} tile.", shape_of(type)), [&] {
      for_pieces(id, [&](const Element& at, Value value, Value exists) {
        builder_.write(whole.array, flatten(builder_, at.row, type.cols.size, at.col), value,
                       exists);
      });
    });
    tiles_.storage(id) = whole;
  }

  Value identity(Primitive primitive, Type type) {
    const bool is_max = primitive == Primitive::Max;
    if (type != Type::Real) {
      return builder_.constant(type, primitive == Primitive::Add ? 0
                                     : is_max                    ? INT64_MIN
                                                                 : INT64_MAX);
    }
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    return builder_.real(primitive == Primitive::Add ? 0 : is_max ? -kInfinity : kInfinity);
  }

  /// Each warp leaves its share of a row in shared memory, and readers combine the shares.
  void lower_reduce(ValueId id) {
    const Primitive primitive = part_[id].as<tile::Reduce>().primitive;
    const ValueId source = part_[id].operands[0];
    const tile::Type& shape = part_[source].type;
    const Type type = tiles_.type_of(id);
    const Unroll unroll = tiles_.unroll_for(source);

    Cover cover = tiles_.cover(shape);
    if (!tiles_.placement(source).is_private) {
      // No registers tie an element to a thread, so a row can stay within one warp.
      const int64_t per_row = tiles_.threads() / power_of_two_above(shape.rows.size);
      deal(cover.cols, cover.rows, std::max(kWarpSize, per_row), tiles_.threads());
    }
    const int64_t copies = copies_left(cover.cols);
    const ArrayId shares =
        builder_.declare(Space::Shared, type, copies * shape.rows.size, "reduced");

    const auto reduce_row = [&](const Coordinate& row) {
      const ArrayId total = builder_.declare(Space::Private, type, 1, "total");
      const Offset only{builder_.index(0)};
      builder_.write(total, only, identity(primitive, type));
      for_each(builder_, cover.cols, unroll, [&](const Coordinate& col) {
        const Value slot = builder_.add(builder_.times(row.slot, cover.cols.slots()), col.slot);
        const Value x = tiles_.element(source, {row.index, col.index, slot});
        const Value before = builder_.read(total, only);
        const Value after = builder_.apply(primitive, {x, before}, true);
        builder_.write(total, only, builder_.select(col.exists, after, before));
      });
      const Combined share =
          combine_in_warp(builder_, cover.cols, primitive, builder_.read(total, only));
      builder_.write(shares, flatten(builder_, {share.copy}, shape.rows.size, row.index),
                     share.value, builder_.both(share.is_leader, row.exists));
    };
    builder_.section(
        fmt::format("Reduce each row of {} by {}.", shape_of(shape), tile::name_of(primitive)),
        [&] {
          for_steps(builder_, cover.rows, unroll == Unroll::Fully ? cover.rows.steps() : 1,
                    [&](Value step) { for_run(builder_, cover.rows, step, reduce_row); });
        });
    tiles_.storage(id) = {shares, copies, primitive};
  }

  void lower_loop(const tile::Instruction& instruction) {
    const auto& loop = instruction.as<tile::Loop>();
    for (size_t index = 0; index < loop.carried.size(); ++index) {
      const ValueId carried = loop.carried[index];
      tiles_.keep(
          carried, "carried",
          fmt::format("Start a {} tile that the loop carries.", shape_of(part_[carried].type)),
          tiles_.elements_of(instruction.operands[index + 2]));
    }
    builder_.loop("index", tiles_.scalar(instruction.operands[0]),
                  tiles_.scalar(instruction.operands[1]), loop.step, [&](Value counter) {
                    tiles_.scalar(loop.index) = counter;
                    lower(loop.body);
                    if (!loop.carried.empty()) carry(loop);
                  });
  }

  /// Any next value may depend on any carried one, so all are computed before one is changed.
  void carry(const tile::Loop& loop) {
    std::vector<Storage> nexts;
    nexts.reserve(loop.carried.size());
    for (const ValueId carried : loop.carried) {
      nexts.push_back(tiles_.allocate(carried, Home::Registers, "next"));
    }
    builder_.section("Compute what the next pass starts from.", [&] {
      for (size_t index = 0; index < nexts.size(); ++index) {
        tiles_.fill(nexts[index], part_[loop.carried[index]].type,
                    tiles_.elements_of(loop.next[index]));
      }
    });
    builder_.section("Carry it over.", [&] {
      for (size_t index = 0; index < nexts.size(); ++index) {
        const tile::Type& type = part_[loop.carried[index]].type;
        tiles_.fill(tiles_.storage(loop.carried[index]), type,
                    [&](const Element& at) { return tiles_.read(nexts[index], type, at); });
      }
    });
  }

  Builder& builder_;
  const tile::Kernel& kernel_;
  const tile::Part& part_;
  Tiles tiles_;
  Value task_;
  const Hardware& hardware_;
  int64_t workspace_bytes_;
};

/// Escapes whatever could end a "//" comment, carry it on to the next line (a backslash, or the
/// trigraph for one) or upset an assembler that takes only ASCII.
std::string comment_text(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool is_plain =
        c >= ' ' && c <= '~' && c != '\\' && !(c == '?' && escaped.ends_with('?'));
    escaped += is_plain ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
  }
  return escaped;
}

/// Enough that the largest tile gives each thread a run of four.
int64_t threads_for(const tile::Kernel& kernel) {
  int64_t elements = 1;
  for (const tile::Part& part : kernel.parts) {
    for (const tile::Instruction& value : part.values) {
      elements = std::max(elements, elements_in(value.type));
    }
  }
  return std::clamp(power_of_two_above(ceil_div(elements, 4)), kWarpSize, kMostThreads);
}

Program signature_of(const tile::Kernel& kernel) {
  Program program;
  program.name = "logos_" + kernel.name;
  for (const std::string& sentence : kernel.sentences) {
    program.heading.push_back(comment_text(sentence));
  }
  if (!kernel.classes.empty()) {
    program.heading.push_back(
        comment_text(fmt::format("Classes: {}", fmt::join(kernel.classes, ", "))));
  }
  program.arguments = kernel.arguments;
  program.buffer_count = static_cast<int>(kernel.buffers.size());
  for (const auto& [name, layout, written] : kernel.buffers) {
    const bool has_blocks = block_format(layout.dtype) != nullptr;
    const Type type = has_blocks ? Type::Index : layout.holds_ints() ? Type::Int : Type::Real;
    const int64_t size = has_blocks ? layout.bytes() : layout.rows * layout.row_stride;
    program.arrays.push_back({Space::Global, type, size, name, layout.dtype, !written});
  }
  return program;
}

Program lower_kernel(const tile::Kernel& kernel, const Hardware& hardware,
                     int64_t workspace_bytes) {
  Program program = signature_of(kernel);
  program.threads = hardware.is_resident ? kMostThreads : threads_for(kernel);
  // A kernel that starts early cannot load its inputs as constants, which costs one of many rows
  // more than it gains.
  const bool has_few_rows = std::ranges::all_of(
      kernel.parts, [](const tile::Part& part) { return product_rows(part) <= kMostStreamedRows; });
  program.starts_early = hardware.is_resident || (hardware.starts_early && has_few_rows);
  Builder builder(program);
  Value task = builder.task();
  for (const tile::Part& part : kernel.parts) {
    const auto lower_part = [&] {
      PartLowering(builder, kernel, part, task, hardware, workspace_bytes).lower();
    };
    if (kernel.parts.size() == 1) {
      lower_part();
      break;
    }
    const Value grid = builder.apply(
        Primitive::Multiply, {builder.argument(part.grid_rows), builder.argument(part.grid_cols)});
    const Value tasks = builder.named(builder.convert(grid, Type::Index), "tasks");
    const Value has_begun = builder.apply(Primitive::LessOrEqual, {builder.index(0), task});
    builder.when(builder.both(has_begun, builder.less(task, tasks)), lower_part);
    task = builder.named(builder.apply(Primitive::Subtract, {task, tasks}), "task");
  }
  builder.finish();
  assign_shared_memory(program);
  insert_barriers(program);
  return program;
}

/// With the most workspace that fits, or the least if none does.
Program lower_to_fit(const tile::Kernel& kernel, const Hardware& hardware) {
  for (int64_t workspace = hardware.shared_bytes;; workspace = workspace * 2 / 3) {
    Program program = lower_kernel(kernel, hardware, workspace);
    if (program.shared_bytes <= hardware.shared_bytes || workspace <= kLeastWorkspace)
      return program;
  }
}

/// Of the tiles that a kernel's products, joins and stores work on.
tile::Type largest_result(const tile::Kernel& kernel) {
  tile::Type largest;
  for (const tile::Part& part : kernel.parts) {
    for (const tile::Instruction& value : part.values) {
      if (!value.is<tile::Dot, tile::Concat, tile::Store>()) continue;
      const tile::Type& type = value.is<tile::Store>() ? part[value.operands[2]].type : value.type;
      if (elements_in(type) > elements_in(largest)) largest = type;
    }
  }
  return largest;
}

Error too_large(const tile::Kernel& kernel, const Program& program, int64_t shared_bytes) {
  return Error(fmt::format(
      "kernel {} needs {} bytes of shared memory, and this target gives a "
      "block {}; --no-fuse makes smaller kernels\n  {}",
      kernel.name, program.shared_bytes, shared_bytes, fmt::join(kernel.sentences, "\n  ")));
}

}  // namespace

Limits block_limits() {
  return {
      .serial_work = 1 << 17,
      .max_tile_cols = 4096,
      .tile_elements = 4096,
      .row_tile = {.rows = 4, .cols = 1024},
      .vector_product = {.rows = 1, .cols = 16},
      .block_product = {.rows = 64, .cols = 64},
      .attention = {.rows = 32, .depth = 64},
      .narrowest_vector_product = 8,
      .packed_heads = 4,
      .decode_keys = 64,
      .max_key_splits = 32,
      .keys_per_split = 128,
  };
}

std::vector<Program> lower(std::span<const tile::Kernel> kernels, const Hardware& hardware) {
  const int64_t shared_bytes = hardware.shared_bytes;
  std::vector<Program> programs;
  for (const tile::Kernel& kernel : kernels) {
    const Program& program = programs.emplace_back(lower_to_fit(kernel, hardware));
    if (program.shared_bytes > shared_bytes) throw too_large(kernel, program, shared_bytes);
  }
  return programs;
}

std::optional<Limits> tighten(std::span<const tile::Kernel> kernels, Limits limits,
                              const Hardware& hardware) {
  const int64_t shared_bytes = hardware.shared_bytes;
  for (const tile::Kernel& kernel : kernels) {
    const Program program = lower_to_fit(kernel, hardware);
    if (program.shared_bytes <= shared_bytes) continue;
    // A tile of one row has no rows to drop, but a narrower limit undoes the fusion that made it.
    int64_t& limit =
        largest_result(kernel).rows.size == 1 ? limits.max_tile_cols : limits.tile_elements;
    if (limit <= kMostThreads) throw too_large(kernel, program, shared_bytes);
    limit /= 2;
    return limits;
  }
  return std::nullopt;
}

std::vector<GpuEntry> entries_of(std::span<const Program> programs) {
  std::vector<GpuEntry> entries;
  for (const Program& program : programs)
    entries.push_back({program.name, program.threads, program.starts_early});
  return entries;
}

std::vector<KernelFacts> facts_of(std::span<const Program> programs) {
  std::vector<KernelFacts> facts;
  for (const Program& program : programs) {
    facts.push_back({{"entry", program.name},
                     {"threads", program.threads},
                     {"shared_bytes", program.shared_bytes}});
  }
  return facts;
}

}  // namespace logos::lanes
