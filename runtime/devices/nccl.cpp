#include "runtime/devices/nccl.h"

#include <fmt/format.h>

#include <array>

#include "ir/diagnostic.h"
#include "runtime/ranks.h"

namespace logos {
namespace {

using UniqueId = std::array<char, 128>;  // ncclUniqueId
constexpr int kBytes = 0;                // ncclInt8

}  // namespace

template <class... Arguments>
void Nccl::check(const char* name, Arguments... arguments) const {
  if (const int status = library_.call(name, arguments...); status != 0) {
    throw Error(fmt::format("{} failed: {}; each rank needs a GPU of its own", name,
                            library_.call<const char*>("ncclGetErrorString", status)));
  }
}

Nccl::Nccl(const std::string& path) : library_(path, "ranks on GPUs need NCCL") {
  UniqueId id{};
  if (ranks().index == 0) check("ncclGetUniqueId", &id);
  from_first_rank({id.begin(), id.end()}).copy(id.data(), id.size());
  check("ncclCommInitRank", &communicator_, ranks().count, id, ranks().index);
}

// Destroying it would wait for the other ranks, which may have died.
Nccl::~Nccl() {
  if (void* abort = library_.find("ncclCommAbort")) {
    reinterpret_cast<int (*)(void*)>(abort)(communicator_);
  }
}

void Nccl::enqueue(const Exchange& exchange, void* stream) const {
  const void* own = exchange.own->address.get();
  void* all = exchange.all->address.get();
  check("ncclAllGather", own, all, static_cast<size_t>(exchange.bytes), kBytes, communicator_,
        stream);
}

}  // namespace logos
