#pragma once

#include <string_view>

namespace thimble {

std::string_view version();

}  // namespace thimble
