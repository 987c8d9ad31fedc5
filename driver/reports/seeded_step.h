// Made-up tokens for one of a model's steps.
#pragma once

#include "driver/reports/seeded_inputs.h"

namespace logos {

/// `count` tokens from `position`, which counts from 1.
Bindings seeded_step(const Trace& step, int64_t count, int64_t position, int64_t vocabulary,
                     Random& random);

}  // namespace logos
