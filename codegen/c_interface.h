// What the C headers of all targets say about a plan's interface.
#pragma once

#include <string>

#include "ir/tile.h"

namespace logos {

/// The lines of an enum that name each buffer and scalar, and count them. A comment on each buffer
/// says whose it is and how it lies.
std::string interface_enumerators(const Plan& plan);

/// A C expression, in terms of the array `scalars`.
std::string c_expression(const tile::ArgumentValue& argument);

}  // namespace logos
