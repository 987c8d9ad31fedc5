// Running another program, with no shell between.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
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

/// The program of this name on PATH, or else in the environment that built logosc.
std::optional<std::filesystem::path> find_program(const std::string& name);

}  // namespace logos
