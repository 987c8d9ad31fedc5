// The classes that concern a whole plan: how its launches are made, and where its caches lie.
#pragma once

#include <string_view>

#include "driver/compiler.h"

namespace logos {

/// Why the target has no use for what is granted, or nothing if it has or the grant is of another
/// kind.
std::string_view why_declined(const Target& target, Grant grant);

/// Sets the options that ask for what is granted.
void ask_for(Grant grant, TargetOptions& options);

/// Throws an Error if the options ask for what the target declines, or no class grants.
void check_schedules(const CompilerOptions& options, const Registry& registry);

/// Applies those that the options ask for and the plan has a use for, and names each on the stages
/// that it concerns.
void apply_schedules(Compiled& compiled, const CompilerOptions& options, const Registry& registry);

}  // namespace logos
