// What the options that commands share come to: a compiler, an environment, a model.
#pragma once

#include <map>
#include <string>

#include "cli/arguments.h"
#include "cli/terminal.h"
#include "driver/compiler.h"
#include "driver/models/model.h"
#include "runtime/formats/generation_config.h"

namespace logos {
class Embedder;
}

namespace logos::cli {

/// What --set gives.
std::map<std::string, std::string> given_settings(const Arguments& arguments);

Compiler make_compiler(const Arguments& arguments);

/// Throws a UsageError if a --schedule has named none of the kernels that were compiled.
void check_given_schedules();

/// A class that the command line names.
const FusionClass& named_class(const Registry& registry, const std::string& id);

struct LoadedProgram {
  std::shared_ptr<const Program> program;
  Environment environment;
  std::shared_ptr<const Checkpoint> checkpoint{};  ///< That the environment points at.
};

/// A file; or a model that runs in one pass, which is a file with weights.
LoadedProgram load_program(const Arguments& arguments);

/// Whether a FILE_OR_MODEL is a language model.
bool names_model(const Arguments& arguments);

/// The folder or file of a FILE_OR_MODEL that is a model of any kind, or nothing.
std::filesystem::path model_files(const Arguments& arguments);

ModelOptions model_options(const Arguments& arguments);

SamplingOptions given_sampling(const Arguments& arguments);

/// Notes that --fast would be quicker, if it would.
void suggest_fast(const Arguments& arguments, Model& model);

/// With --require enforced, and a note if the checkpoint does not say how to pool.
std::unique_ptr<Embedder> load_embedder(const Arguments& arguments, const Compiler& compiler);

/// The whole of a file, or one step of a model.
Trace trace_subject(const Arguments& arguments);

}  // namespace logos::cli
