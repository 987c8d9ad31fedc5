// Running another program, with no shell between.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace logos {

enum class ChildOutput : uint8_t {
  Capture,          ///< Into the result.
  PassThrough,      ///< To our own standard output and standard error.
  ToStandardError,  ///< All of it, so that our standard output holds only results.
};

struct ProcessResult {
  int status = 0;      ///< The exit status, or 128 plus the signal that ended it.
  std::string output;  ///< Standard output, if captured.
  std::string errors;  ///< Standard error, if captured.
};

/// Runs `arguments[0]`, sought on PATH if it has no slash, with nothing on its standard input, and
/// waits for it. It is an Error if the program cannot be started.
ProcessResult run_process(const std::vector<std::string>& arguments,
                          ChildOutput output = ChildOutput::Capture);

/// A program that keeps running, and is talked to over its standard input and output. It must end
/// when its input does. It is an Error if it cannot be started, or ends early.
class Coprocess {
 public:
  explicit Coprocess(const std::vector<std::string>& arguments);
  ~Coprocess();
  Coprocess(const Coprocess&) = delete;
  Coprocess& operator=(const Coprocess&) = delete;

  /// Both wait until all of `data` has moved.
  void send(std::span<const std::byte> data) const;
  void receive(std::span<std::byte> data) const;

 private:
  size_t moved(ptrdiff_t result) const;

  std::string program_;
  int socket_ = -1;
  int child_ = 0;
};

/// The program of this name on PATH, or beside the running one, or among a developer's build tools.
std::optional<std::filesystem::path> find_program(const std::string& name);

}  // namespace logos
