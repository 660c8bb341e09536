#pragma once

#include <set>
#include <string>
#include <string_view>

namespace recurra {

/// `*` stands for any run of characters.
bool matches_pattern(std::string_view pattern, std::string_view name);

/// The first few names, quoted, for the message about a pattern that matches none.
std::string list_some_names(const std::set<std::string>& names);

}  // namespace recurra
