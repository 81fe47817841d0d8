#pragma once

#include <string>

#include "simulator/trace.h"

namespace thimble {

std::string profile_table(const Profile& profile);
// docs/profile.md lists its fields.
std::string profile_json(const Profile& profile);

}  // namespace thimble
