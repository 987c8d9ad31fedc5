// Runs the threads of one block on the host, as fibers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "codegen/simulate/warp.h"

namespace logos::simulate {

/// A warp runs on until it reaches a barrier, and each of its threads until it needs the others.
/// No order is further from lockstep, so a missing barrier shows in this order or its reverse.
class Scheduler {
 public:
  explicit Scheduler(bool reverse) : reverse_(reverse) {}

  /// Calls `body` once as each thread. Returns what went wrong, or nothing. A thread that stops
  /// early is not unwound, so it must own nothing.
  std::string run(int threads, const std::function<void()>& body);

  /// These four are for the thread that is running. `site` tells apart the places in its code.
  int thread() const { return current_; }
  void barrier(uint32_t site);
  void join_warp(uint32_t site, WarpOp op, void* record);
  [[noreturn]] void fail(std::string&& fault);

 private:
  enum class State : uint8_t { AtBarrier, InWarpOp, Finished };

  struct Stop {
    State state = State::Finished;
    uint32_t site = 0;
    WarpOp op = nullptr;
    bool operator==(const Stop&) const = default;
  };

  struct Fiber {
    std::shared_ptr<std::byte> stack;
    void* context = nullptr;
    Stop stop;
  };

  void start(Fiber& fiber, int number) const;
  void pause(Stop stop);
  void run_warp(int first);
  bool have_met(int first, int count);

  bool reverse_;
  std::vector<Fiber> fibers_;
  Records records_{};  ///< Of the warp that is running.
  const std::function<void()>* body_ = nullptr;
  void* scheduler_context_ = nullptr;
  int current_ = 0;
  std::string fault_;
};

}  // namespace logos::simulate
