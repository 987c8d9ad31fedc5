// The language server: errors as you type, shapes and kernels on hover, and phrase completion.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "driver/compiler.h"

namespace logos::lsp {

struct Options {
  std::map<std::string, std::string> settings{};
  std::filesystem::path model{};  ///< The checkpoint for programs that ask for one.
  unsigned seconds = 0;           ///< If not 0, the most that checking a file may take.
};

/// Speaks the Language Server Protocol on standard input and output until the editor leaves. It is
/// an Error if the editor does not ask to shut down first. The process must have no other threads.
void serve(const Compiler& compiler, const Options& options);

}  // namespace logos::lsp
