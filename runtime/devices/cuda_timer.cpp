#include "runtime/devices/cuda_timer.h"

namespace logos::cuda {
namespace {

/// An idle GPU would stamp the first event at once, and then count the host's time to launch. This
/// kernel keeps it busy until both events and the launch are in the queue. Unlike a wait for the
/// host's signal, it also ends under tools that make each launch block.
constexpr const char* kDelay = R"(.version 8.0
.target sm_80
.address_size 64
.visible .entry logos_delay(.param .u64 nanoseconds) {
  .reg .u64 %until, %now;
  .reg .pred %is_early;
  ld.param.u64 %until, [nanoseconds];
  mov.u64 %now, %globaltimer;
  add.u64 %until, %until, %now;
again:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %is_early, %now, %until;
  @%is_early bra again;
  ret;
}
)";

constexpr uint64_t kDelayNanoseconds = 100'000;

}  // namespace

Timer::Timer(const Driver& driver)
    : driver_(driver),
      module_(driver.compile(kDelay)),
      start_(driver.make_event(/*keeps_time=*/true)),
      end_(driver.make_event(/*keeps_time=*/true)) {
  driver_.check("cuModuleGetFunction", &delay_, module_.get(), "logos_delay");
}

double Timer::time(Handle stream, const std::function<void()>& work) const {
  enqueue(driver_,
          {.function = delay_, .blocks = 1, .threads = 1, .parameters = {kDelayNanoseconds}},
          stream);
  driver_.check("cuEventRecord", start_.get(), stream);
  work();
  driver_.check("cuEventRecord", end_.get(), stream);
  driver_.check("cuStreamSynchronize", stream);
  float milliseconds = 0;
  driver_.check("cuEventElapsedTime", &milliseconds, start_.get(), end_.get());
  return milliseconds / 1e3;
}

}  // namespace logos::cuda
