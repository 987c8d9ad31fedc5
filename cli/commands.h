// One function for each command. Each throws an Error or a UsageError if it fails.
#pragma once

#include "cli/arguments.h"

namespace logos::cli {

void run_command(const Arguments& arguments);
void check_command(const Arguments& arguments);
void build_command(const Arguments& arguments);
void explain_command(const Arguments& arguments);
void verify_command(const Arguments& arguments);
void tune_command(const Arguments& arguments);
void classes_command(const Arguments& arguments);
void phrases_command(const Arguments& arguments);
void lsp_command(const Arguments& arguments);

/// What --emit does, in place of the command that it was given to.
void emit_command(const Arguments& arguments);

void generate_command(const Arguments& arguments);
void serve_command(const Arguments& arguments);
void score_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void tokenize_command(const Arguments& arguments);
void embed_command(const Arguments& arguments);
void classify_command(const Arguments& arguments);

}  // namespace logos::cli
