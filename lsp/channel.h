// Sends and receives messages with the protocol's Content-Length framing, to and from the editor
// and the worker process.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace logos::lsp {

void send(int descriptor, std::string_view message);

class Inbox {
 public:
  explicit Inbox(int descriptor) : descriptor_(descriptor) {}

  int descriptor() const { return descriptor_; }

  /// Waits for more bytes. False once the other end has closed.
  bool receive();

  /// The next message that has arrived whole. It is empty if its header gave no usable length.
  std::optional<std::string> next();

 private:
  int descriptor_;
  std::string unread_;
};

/// Waits until either inbox has bytes to read, and returns it. The first has priority, and the
/// second may be null.
Inbox& wait_for_either(Inbox& first, Inbox* second);

/// Runs a job in a forked process, so that it can be killed at any time and a crash cannot harm the
/// server.
class Worker {
 public:
  enum class Ending : uint8_t { Finished, OutOfTime, Failed };

  /// The job sends its messages to the descriptor that it is given.
  Worker(unsigned seconds, const std::function<void(int descriptor)>& job);
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  Inbox& inbox() { return inbox_; }

  /// Reaps the process. Call it once the inbox has closed.
  Ending wait();

 private:
  Inbox inbox_{-1};
  int process_ = 0;
};

}  // namespace logos::lsp
