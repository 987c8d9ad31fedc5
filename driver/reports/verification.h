// Comparing a target with the reference, launch by launch.
#pragma once

#include "driver/compiler.h"
#include "driver/models/model.h"

namespace logos {

struct VerifyOptions {
  uint64_t seed = 0;
  double tolerance = 1e-4;  ///< Of a Real value's largest element. Int values must be equal.
};

struct Agreement {
  int64_t launches = 0;
  int64_t values = 0;
  double worst_error = 0;  ///< On the same scale as the tolerance.
};

/// Both run on seeded inputs, and compare every value that a launch stores. At the first that
/// differs they throw an Error that names the kernel and marks the sentence.
Agreement verify_program(const Compiler& compiler, const Program& program, Environment environment,
                         const VerifyOptions& options);
Agreement verify_model(const Compiler& compiler, Model& model, const VerifyOptions& options);

}  // namespace logos
