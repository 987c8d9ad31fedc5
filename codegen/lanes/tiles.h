// Gives a thread access to any element of a task's tiles, whether it is in registers, in shared
// memory, or computed on demand.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "codegen/lanes/homes.h"
#include "codegen/lanes/spread.h"

namespace logos::lanes {

struct Element {
  Offset row;
  Offset col;

  /// Set if this is the thread's own element of a tile of this shape.
  Value row_slot = kNone;
  Value col_slot = kNone;

  auto operator<=>(const Element&) const = default;
};

/// An array that holds a tile: by slot if it is private, otherwise row by row.
struct Storage {
  ArrayId array = kNone;

  /// A shared array may hold several partial copies, one after another, that its readers combine.
  int64_t copies = 1;
  Primitive combine = Primitive::Add;

  int64_t stride = 0;  ///< Between the rows of a shared array, if they are padded.
};

/// The direction in which the loads that feed a tile are contiguous in memory.
struct Grain {
  tile::Direction direction = tile::Direction::Cols;
  int64_t vector_length = 4;
};

class Tiles {
 public:
  using Producer = std::function<Value(const Element&)>;
  using Visitor = std::function<void(const Element&, const Coordinate& row, const Coordinate& col)>;

  Tiles(Builder& builder, const tile::Kernel& kernel, const tile::Part& part,
        const Fragments& fragments);

  Builder& builder() const { return builder_; }
  const tile::Part& part() const { return part_; }
  const Layout& layout_of(int buffer) const { return kernel_.buffers[buffer].layout; }
  int64_t threads() const { return builder_.program().threads; }
  Type type_of(tile::ValueId id) const;
  const Placement& placement(tile::ValueId id) const { return placements_[id]; }
  const Fragments& fragments() const { return fragments_; }
  Grain grain(tile::ValueId id) const;

  Value& scalar(tile::ValueId id) { return scalars_[id]; }
  Storage& storage(tile::ValueId id) { return storage_[id]; }

  Value element(tile::ValueId id, const Element& at);
  Producer elements_of(tile::ValueId id);
  Value read(const Storage& storage, const tile::Type& type, const Element& at);

  /// Where an element of a Load's or a Store's tile lies in its buffer.
  Element in_buffer(const tile::Instruction& access, int buffer, const Element& at);
  Offset address(const tile::Instruction& access, int buffer, const Element& at);

  /// An axis that one thread has to itself, until it is dealt.
  Spread spread(const tile::Axis& axis) const;

  /// The distribution depends only on the shape, so tiles of one shape can be combined in registers
  /// without moving data.
  Cover cover(const tile::Type& type) const;

  /// For reading a tile. Unless registers tie its elements to threads, neighbouring threads take
  /// neighbouring runs.
  Cover cover_for(tile::ValueId id) const;
  Unroll unroll_for(tile::ValueId id) const;
  void sweep(const Cover& cover, Unroll unroll, const Visitor& visit);

  Storage allocate(tile::ValueId id, Home home, std::string name);
  void fill(const Storage& storage, const tile::Type& type, const Producer& produce);

  /// Allocates the tile's storage, and fills it in a section of its own.
  void keep(tile::ValueId id, std::string name, std::string purpose, const Producer& produce);

 private:
  using Memo = std::map<std::pair<tile::ValueId, Element>, Value>;

  Value element(tile::ValueId id, const Element& at, Memo& memo);
  Value compute(tile::ValueId id, const Element& at, Memo& memo);
  Cover cover_in_runs(const tile::Type& type) const;
  Offset slot_of(const tile::Type& type, const Element& at);
  Type index_type(int buffer) const;
  Offset strided(Value first, const tile::Strides& strides, const Element& at);
  Element repeated(const Element& at, const tile::Type& from, const tile::Type& to);

  Builder& builder_;
  const tile::Kernel& kernel_;
  const tile::Part& part_;
  Fragments fragments_;
  std::vector<Placement> placements_;
  std::vector<Value> scalars_;
  std::vector<Storage> storage_;
};

/// "64 x 32"
std::string shape_of(const tile::Type& type);

/// The element that lies `distance` further along the direction.
Element moved(Builder& builder, const Element& at, tile::Direction direction, int64_t distance);

}  // namespace logos::lanes
