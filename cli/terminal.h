// All that the commands say. Colour and progress bars appear only on a terminal.
#pragma once

#include <string_view>

#include "ir/diagnostic.h"
#include "runtime/system/progress.h"

namespace logos::cli {

/// To standard output, at once. Of several ranks, only the first is heard.
void print(std::string_view text);

/// A line on standard error.
void remark(std::string_view text);

/// The same, labelled as a note.
void note(std::string_view text);

void warn(const Diagnostic& warning);

/// These speak from any rank: one may fail alone, and `mpirun` then stops the rest.
void complain(const Error& error);
void complain(std::string_view message, std::string_view help = "");

/// A bar on standard error, for work of at least `least_total`. It leaves no trace when that ends.
Progress progress_bar(const char* label, int64_t least_total = 0);

}  // namespace logos::cli
