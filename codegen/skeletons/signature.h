// Collects a kernel's parameters as its tasks ask for them, along with the values that one launch
// passes.
#pragma once

#include <map>
#include <set>
#include <string>

#include "codegen/names.h"
#include "ir/tile.h"

namespace logos::tile {

class Signature {
 public:
  Signature(const Plan& plan, const Stage& stage, Kernel& kernel, Launch& launch);

  const std::vector<BufferParameter>& buffers() const { return kernel_.buffers; }

  int buffer(BufferId id);

  /// Arguments are identified by their purpose, never by their value. Otherwise two positions that
  /// happened to be equal in one run would produce a different kernel.
  int argument(const std::string& purpose, int64_t owner, ArgumentValue value);

  /// An argument that nothing else shares.
  int argument(const std::string& purpose, ArgumentValue value);

 private:
  const Plan& plan_;
  Kernel& kernel_;
  Launch& launch_;
  std::set<BufferId> written_;
  Identifiers names_;
  std::map<std::pair<std::string, int64_t>, int> arguments_;
};

}  // namespace logos::tile
