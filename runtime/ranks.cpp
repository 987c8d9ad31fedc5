#include "runtime/ranks.h"

#include <fmt/format.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <vector>

#include "ir/diagnostic.h"
#include "runtime/shared_library.h"

namespace logos {
namespace {

/// MPICH's binary interface, which Intel MPI and MVAPICH share.
constexpr const char* kLibrary = "libmpi.so.12";

/// A launcher tells its processes these things through the environment.
int launcher_says(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : static_cast<int>(std::strtol(value, nullptr, 10));
}

const SharedLibrary& library() {
  static const SharedLibrary loaded(kLibrary, "several ranks need MPICH");
  return loaded;
}

#define LOGOS_MPI(name) library().function<decltype(name)>(#name)

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> reason{};
  int length = 0;
  LOGOS_MPI(MPI_Error_string)(status, reason.data(), &length);
  throw Error(fmt::format("another rank has stopped or cannot be reached: {}", reason.data()));
}

Ranks& known_ranks() {
  static Ranks known;
  return known;
}

Ranks join() {
  if (launcher_says("OMPI_COMM_WORLD_SIZE", 1) > 1) {
    throw Error("this is Open MPI's mpirun, and logosc needs MPICH's");
  }
  Ranks joined;
  if (launcher_says("PMI_SIZE", 1) <= 1) return joined;
  int provided = 0;
  check(LOGOS_MPI(MPI_Init_thread)(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided));
  check(LOGOS_MPI(MPI_Comm_set_errhandler)(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
  check(LOGOS_MPI(MPI_Comm_rank)(MPI_COMM_WORLD, &joined.index));
  check(LOGOS_MPI(MPI_Comm_size)(MPI_COMM_WORLD, &joined.count));
  joined.index_here = launcher_says("MPI_LOCALRANKID", 0);
  joined.count_here = std::max(1, launcher_says("MPI_LOCALNRANKS", 1));
  return joined;
}

int countable(size_t bytes) {
  if (bytes > INT_MAX) throw Error("ranks cannot exchange 2 GiB at once; lower --block");
  return static_cast<int>(bytes);
}

void gather(const std::byte* own, size_t bytes, std::byte* all) {
  if (ranks().count == 1) throw Error("this sum is across several ranks, and there is only one");
  const int count = countable(bytes);
  check(LOGOS_MPI(MPI_Allgather)(own, count, MPI_BYTE, all, count, MPI_BYTE, MPI_COMM_WORLD));
}

void make_exchange(Device& device, const Exchange& exchange) {
  if (device.shares_host_memory()) {
    return gather(exchange.own->address.get(), exchange.bytes, exchange.all->address.get());
  }
  std::vector<std::byte> own(exchange.bytes);
  std::vector<std::byte> all(own.size() * ranks().count);
  device.read(*exchange.own, own);
  gather(own.data(), own.size(), all.data());
  device.write(*exchange.all, all);
}

}  // namespace

void join_ranks() { known_ranks() = join(); }

const Ranks& ranks() { return known_ranks(); }

std::string from_first_rank(const std::string& text) {
  if (ranks().count == 1) return text;
  size_t size = text.size();
  check(LOGOS_MPI(MPI_Bcast)(&size, sizeof size, MPI_BYTE, 0, MPI_COMM_WORLD));
  std::string shared = text;
  shared.resize(size);
  check(LOGOS_MPI(MPI_Bcast)(shared.data(), countable(size), MPI_BYTE, 0, MPI_COMM_WORLD));
  return shared;
}

bool on_any_rank(bool holds) {
  if (ranks().count == 1) return holds;
  std::vector<std::byte> all(ranks().count);
  const std::byte own{holds};
  gather(&own, 1, all.data());
  return std::ranges::count(all, std::byte{true}) != 0;
}

Launcher split_at_exchanges(Launcher launcher) {
  return [launcher = std::move(launcher)](std::span<const Call> calls) {
    const auto exchanges = [](const Call& call) { return !call.exchanges.empty(); };
    for (auto first = calls.begin(); first != calls.end();) {
      const auto next = std::find_if(first + 1, calls.end(), exchanges);
      launcher({first, next});
      first = next;
    }
  };
}

Launcher exchanging_on_host(Device& device, Launcher launcher) {
  return split_at_exchanges([&device, launcher = std::move(launcher)](std::span<const Call> calls) {
    for (const Exchange& exchange : calls.front().exchanges) make_exchange(device, exchange);
    launcher(calls);
  });
}

void leave_ranks() {
  if (ranks().count > 1) check(LOGOS_MPI(MPI_Finalize)());
}

}  // namespace logos
