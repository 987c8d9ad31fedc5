#include "lsp/channel.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <system_error>
#include <utility>

#include "frontend/faults.h"

namespace logos::lsp {
namespace {

constexpr std::string_view kEndOfHeader = "\r\n\r\n";
constexpr size_t kLongestMessage = size_t{1} << 28U;

template <class Result>
Result checked(Result result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

/// The field is sought anywhere, so a message that was longer than it said spoils only itself.
size_t length_in(std::string_view header) {
  constexpr std::string_view kField = "content-length:";
  const size_t field = frontend::lowercase(header).rfind(kField);
  if (field == std::string::npos) return 0;
  header.remove_prefix(
      std::min(header.find_first_not_of(' ', field + kField.size()), header.size()));
  size_t length = 0;
  std::from_chars(header.data(), header.data() + header.size(), length);
  return length <= kLongestMessage ? length : 0;
}

}  // namespace

void send(int descriptor, std::string_view message) {
  const std::string frame =
      fmt::format("Content-Length: {}{}{}", message.size(), kEndOfHeader, message);
  for (std::string_view rest = frame; !rest.empty();) {
    rest.remove_prefix(checked(write(descriptor, rest.data(), rest.size()), "cannot write"));
  }
}

bool Inbox::receive() {
  std::array<char, 65536> bytes;
  const ssize_t count = checked(read(descriptor_, bytes.data(), bytes.size()), "cannot read");
  unread_.append(bytes.data(), count);
  return count > 0;
}

std::optional<std::string> Inbox::next() {
  const size_t header = unread_.find(kEndOfHeader);
  if (header == std::string::npos) return std::nullopt;
  const size_t start = header + kEndOfHeader.size();
  const size_t length = length_in(std::string_view(unread_).substr(0, header));
  if (unread_.size() < start + length) return std::nullopt;
  std::string message = unread_.substr(start, length);
  unread_.erase(0, start + length);
  return message;
}

Inbox& wait_for_either(Inbox& first, Inbox* second) {
  if (second == nullptr) return first;
  std::array<pollfd, 2> both{{{first.descriptor(), POLLIN, 0}, {second->descriptor(), POLLIN, 0}}};
  checked(poll(both.data(), both.size(), -1), "cannot wait");
  return both[0].revents != 0 ? first : *second;
}

Worker::Worker(unsigned seconds, const std::function<void(int descriptor)>& job) {
  std::array<int, 2> ends{};
  checked(pipe(ends.data()), "cannot make a pipe");
  process_ = checked(fork(), "cannot start a process");
  if (process_ != 0) {
    close(ends[1]);
    inbox_ = Inbox(ends[0]);
    return;
  }
  // The editor's streams are the server's alone.
  close(ends[0]);
  close(STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  alarm(seconds);
  try {
    job(ends[1]);
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

Worker::~Worker() {
  if (process_ != 0) {
    kill(process_, SIGKILL);
    wait();
  }
  close(inbox_.descriptor());
}

Worker::Ending Worker::wait() {
  int status = 0;
  waitpid(std::exchange(process_, 0), &status, 0);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) return Ending::OutOfTime;
  return status == 0 ? Ending::Finished : Ending::Failed;
}

}  // namespace logos::lsp
