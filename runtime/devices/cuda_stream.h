// Queues a GPU's work, on a stream of its own or on one that a caller lends.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "runtime/devices/cuda_api.h"
#include "runtime/devices/device.h"

namespace logos::cuda {

/// All runs share their temporaries and state, so after a change of stream, the new stream waits
/// for the work on the old one.
class Stream : public WorkQueue {
 public:
  explicit Stream(const Driver& driver);

  /// Where work goes now.
  Handle current();

  /// For recording a graph, which a caller's default stream cannot do.
  Handle own() const { return own_.get(); }

  void copy(std::byte* to, std::span<const std::byte> from) override;
  void copy_rows(StridedRows to, StridedRows from, int64_t rows, int64_t row_bytes) override;
  std::function<void()> mark() override;
  void on_stream(const CallerStream& stream, const std::function<void()>& work) override;

  void clear(std::byte* address, int64_t bytes);
  void finish() { driver_.check("cuStreamSynchronize", current()); }

 private:
  const Driver& driver_;
  std::shared_ptr<void> own_;
  std::optional<Handle> lent_;
  bool is_own_latest_ = true;

  /// An event that is recorded on leaving a stream, because a caller's stream may be destroyed
  /// before the next run.
  std::shared_ptr<void> left_;
};

}  // namespace logos::cuda
