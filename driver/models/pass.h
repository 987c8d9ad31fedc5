// A model that is run in one pass and keeps nothing: an encoder, or a vision model.
//
// Its program's inputs and outputs have transformers' names, shapes and numbering. It is given the
// setting "most_samples".
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "driver/models/model.h"
#include "runtime/formats/tensor_file.h"

namespace logos {

/// Whether the model's program takes no `Tokens`, as a language model's does.
bool runs_in_one_pass(const std::filesystem::path& folder, const ModelOptions& options);

/// As `program_for`, but a language model's program is an Error.
std::shared_ptr<const Program> one_pass_program_for(const Checkpoint& checkpoint,
                                                    const std::filesystem::path& folder,
                                                    const std::filesystem::path& given);

class PassModel {
 public:
  /// Of `options`, it takes the program and the environment. `batch` is the most samples in a pass,
  /// or 0 for the program's default. Inputs in the environment raise it to hold them.
  PassModel(const std::filesystem::path& folder, const ModelOptions& options, int64_t batch);

  const std::shared_ptr<const Program>& program() const { return program_; }
  const Environment& environment() const { return environment_; }
  const Checkpoint& checkpoint() const { return *checkpoint_; }
  const std::shared_ptr<const Checkpoint>& shared_checkpoint() const { return checkpoint_; }

  /// The bound on a size, such as "batch" or "tokens".
  int64_t most(std::string_view size);

  /// One graph for every batch and text length.
  const Trace& trace();

  /// Compiles on the first call. `engine` is the same for each, and must outlive this.
  TensorsByName run(Engine& engine, TensorsByName inputs);

 private:
  void add_defaults(TensorsByName& inputs) const;

  std::shared_ptr<const Checkpoint> checkpoint_;
  std::shared_ptr<const Program> program_;
  Environment environment_;
  bool takes_mask_;
  bool takes_types_;
  std::optional<Trace> trace_;
  std::unique_ptr<Executable> executable_;
};

}  // namespace logos
