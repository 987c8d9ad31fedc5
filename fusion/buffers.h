// Assigns buffers to the values that cross from one stage to another.
#pragma once

#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

/// Fills in the plan's buffers and slots, and its tasks' partials and panels.
void assign_buffers(Plan& plan, const Limits& limits);

}  // namespace logos
