#include "codegen/simulate/scheduler.h"

#include <fmt/format.h>

// Boost's fiber class unwinds a stack that it abandons, which generated code does not allow.
#include <boost/context/detail/fcontext.hpp>
#include <cstdlib>

#include "codegen/lanes/program.h"

namespace logos::simulate {
namespace {

using boost::context::detail::jump_fcontext;
using boost::context::detail::make_fcontext;
using boost::context::detail::transfer_t;

constexpr int kWarpSize = lanes::kWarpSize;

/// Pages that are never touched cost nothing.
constexpr size_t kStackBytes = 512 << 10;
constexpr size_t kCacheLineBytes = 64;

}  // namespace

void Scheduler::start(Fiber& fiber, int number) const {
  if (!fiber.stack) fiber.stack = allocate_zeroed(kStackBytes);
  // Staggered, or the tops of all the stacks would compete for the same few cache lines.
  const size_t bytes = kStackBytes - number * 5 * kCacheLineBytes;
  fiber.context = make_fcontext(fiber.stack.get() + bytes, bytes, [](transfer_t from) {
    auto& scheduler = *static_cast<Scheduler*>(from.data);
    scheduler.scheduler_context_ = from.fctx;
    (*scheduler.body_)();
    scheduler.pause({State::Finished});
  });
}

void Scheduler::pause(Stop stop) {
  fibers_[current_].stop = stop;
  scheduler_context_ = jump_fcontext(scheduler_context_, nullptr).fctx;
}

void Scheduler::barrier(uint32_t site) { pause({State::AtBarrier, site}); }

void Scheduler::join_warp(uint32_t site, WarpOp op, void* record) {
  records_[current_ % kWarpSize] = record;
  pause({State::InWarpOp, site, op});
}

void Scheduler::fail(std::string&& fault) {
  fault_ = std::move(fault);
  pause({State::Finished});
  std::abort();  // After a fault, no thread is resumed.
}

bool Scheduler::have_met(int first, int count) {
  const auto describe = [&](int thread) {
    const Stop& stop = fibers_[thread].stop;
    if (stop.state == State::Finished) return fmt::format("thread {} has finished", thread);
    const char* place = stop.state == State::AtBarrier ? "barrier"
                        : stop.op == shuffle           ? "shuffle"
                                                       : "matrix instruction";
    return fmt::format("thread {} waits at {} {}", thread, place, stop.site);
  };
  for (int thread = first + 1; thread < first + count; ++thread) {
    if (fibers_[thread].stop == fibers_[first].stop) continue;
    const bool both_at_barriers = fibers_[thread].stop.state == State::AtBarrier &&
                                  fibers_[first].stop.state == State::AtBarrier;
    fault_ = fmt::format("{}: {} while {}", both_at_barriers ? "divergent barriers" : "deadlock",
                         describe(first), describe(thread));
    return false;
  }
  return true;
}

void Scheduler::run_warp(int first) {
  while (true) {
    for (int turn = 0; turn < kWarpSize; ++turn) {
      current_ = first + (reverse_ ? kWarpSize - 1 - turn : turn);
      Fiber& fiber = fibers_[current_];
      fiber.context = jump_fcontext(fiber.context, this).fctx;
      if (!fault_.empty()) return;
    }
    if (!have_met(first, kWarpSize) || fibers_[first].stop.state != State::InWarpOp) return;
    fibers_[first].stop.op(records_);
  }
}

std::string Scheduler::run(int threads, const std::function<void()>& body) {
  if (std::ssize(fibers_) < threads) fibers_.resize(threads);
  for (int thread = 0; thread < threads; ++thread) start(fibers_[thread], thread);
  body_ = &body;
  fault_.clear();
  do {
    for (int turn = 0; turn < threads; turn += kWarpSize) {
      run_warp(reverse_ ? threads - kWarpSize - turn : turn);
      if (!fault_.empty()) return fault_;
    }
  } while (have_met(0, threads) && fibers_.front().stop.state != State::Finished);
  return fault_;
}

}  // namespace logos::simulate
